//! How a store tells a restore of etcd from an ordinary list.

use k8s_openapi::api::core::v1::ConfigMap;

use super::*;
use crate::core::ApiKind;

struct Log(Arc<Mutex<Vec<&'static str>>>);

impl Listener for Log {
    fn changed(&self, _: &Store, _: &Change<'_>) {
        self.0.lock().push("changed");
    }

    fn availability_changed(&self, _: &Store) {}

    fn restored(&self) {
        self.0.lock().push("restored");
    }
}

/// What listeners hear when a store that has watched `a` to version 5 lists it with `data` at that version.
fn after_a_list(data: &str, list_version: u64) -> Vec<&'static str> {
    let (store, log) =
        (Store::new(Scope::all(ApiKind::of::<ConfigMap>()), Projection::whole()), Arc::default());
    let entry = |head: &str, data: &str| {
        let object = format!(r#"{{{head}"metadata":{{"name":"a","resourceVersion":"5"}},"data":"{data}"}}"#);
        store.projection.entry(object.as_bytes()).unwrap()
    };
    store.upsert(entry(r#""kind":"ConfigMap","apiVersion":"v1","#, "old"), Via::Watch);
    store.advance(&Version::Ordered(8), None);
    let listener = Arc::new(Log(Arc::clone(&log)));
    store.listen(&listener);
    store.lose_place();
    store.upsert(entry("", data), Via::List);
    store.finish_list(&HashSet::from_iter([Key::new("a")]), &Version::Ordered(list_version), Instant::now());
    log.lock().clone()
}

#[test]
fn an_unchanged_object_in_a_later_list_is_no_news() {
    assert_eq!(after_a_list("old", 9), [""; 0]);
}

#[test]
fn other_contents_at_the_same_version_show_a_restore() {
    assert_eq!(after_a_list("new", 9), ["changed", "restored"]);
}

#[test]
fn a_list_from_before_the_watchs_position_shows_a_restore() {
    assert_eq!(after_a_list("old", 7), ["restored"]);
}
