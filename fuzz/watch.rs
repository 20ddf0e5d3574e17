//! Lists and watches from the API server. The readers are private, so their invariants are beside them.

use serde_json::json;

use crate::{Target, chunked};

pub const TARGET: Target = Target { name: "watch", check, seeds };

fn check(input: &[u8]) {
    let (chunk_size, stream) = chunked(input);
    kubecast_actors::invariants::check(stream, chunk_size);
}

fn seeds() -> Vec<Vec<u8>> {
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": "n", "uid": "1", "controller": true});
    let object = json!({"data": {"a": "}\\\"]é", "b": [1, null, {}]}, "metadata": {
        "name": "a", "namespace": "b", "uid": "c", "resourceVersion": "17", "deletionTimestamp": null,
        "managedFields": [{"manager": "ours", "operation": "Apply"}], "ownerReferences": [owner],
    }});
    let small = json!({"metadata": {"name": "a\"", "resourceVersion": "x"}});
    let event = |object| json!({"type": "ADDED", "object": object});
    let list = json!({"metadata": {"resourceVersion": "18"}, "items": [object, small]});
    [format!("\x07{}\n{}\n", event(&object), event(&small)), format!("\x01{list}"), format!("\x10{small:#}")]
        .map(String::into_bytes)
        .into()
}
