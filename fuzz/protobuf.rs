//! Lists and watches in protobuf. The readers are private, so their invariants are beside them.

use kubecast_actors::invariants::{check_protobuf, protobuf_samples};

use crate::{Target, chunked};

pub const TARGET: Target = Target { name: "protobuf", check, seeds };

fn check(input: &[u8]) {
    let (chunk_size, stream) = chunked(input);
    check_protobuf(stream, chunk_size);
}

fn seeds() -> Vec<Vec<u8>> {
    protobuf_samples().map(|sample| [vec![7], sample].concat()).into()
}
