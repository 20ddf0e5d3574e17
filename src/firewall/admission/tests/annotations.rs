use super::*;
use crate::firewall::{
    admission::{Topic, review_metadata},
    api::MODE_ANNOTATION,
};

fn annotated(mut object: Object, key: &str, value: &str) -> Object {
    let metadata = match &mut object {
        Object::Firewall(it) => &mut it.metadata,
        Object::Ordered(it) => &mut it.metadata,
        Object::Set(it) => &mut it.metadata,
    };
    metadata.annotations = Some([(key.to_owned(), value.to_owned())].into());
    object
}

fn plain() -> Object {
    (&firewall("a", &["10.0.0.0/8: 1 Deny TCP 22"])).into()
}

#[test]
fn each_near_miss_of_the_mode_is_flagged() {
    let misses = "kubecast.io/mdoe kubecast.io/Mode kubecast.io/modes kubecast.com/mode kubcast.io/mode kubecast/mode \
                  kubecast.io.mode kubecast.io/audit firewall.kubecast.io/mode ingressnodefirewall.openshift.io/mode mode";
    for key in misses.split(' ') {
        let found = warnings("did you mean kubecast.io/mode?", annotated(plain(), key, "audit"), &among(&[]));
        assert_eq!(found.len(), 1, "{key}");
    }
    for key in [
        "example.com/mode",
        "kubernetes.io/description",
        "argocd.argoproj.io/sync-wave",
        "kubectl.kubernetes.io/x",
    ] {
        assert_eq!(among(&[]).topics(annotated(plain(), key, "audit")), NONE, "{key}");
    }
    let mut labelled = firewall("a", &["10.0.0.0/8"]);
    labelled.metadata.labels = Some([(MODE_ANNOTATION.to_owned(), "audit".to_owned())].into());
    assert_eq!(warnings("as a label", &labelled, &among(&[])).len(), 1);
}

#[test]
fn an_annotation_on_the_wrong_kind_is_refused_or_flagged() {
    assert_eq!(
        refusals(annotated(ordered("a", "{}"), MODE_ANNOTATION, "audit"), &among(&[])),
        [
            "metadata.annotations[kubecast.io/mode]: \"audit\": has no effect on a NodeFirewallPolicy; set spec.mode"
        ]
    );
    assert_eq!(among(&[]).topics(annotated(set("a", "10.0.0.1"), MODE_ANNOTATION, "audit")), ["annotation"]);
    assert_eq!(among(&[]).topics(annotated(plain(), "kubecast.io/retry", "1")), ["annotation"]);
    assert_eq!(among(&[]).topics(annotated(ordered("a", "{}"), "kubecast.io/retry", "1")), NONE);
}

#[test]
fn an_update_of_annotations_alone_still_gets_their_checks() {
    let after = |old: Object, key| review_metadata(&annotated(old.clone(), key, "audit"), &old);
    assert_eq!(after(plain(), "kubecast.io/mdoe").unwrap().warnings().count(), 1);
    assert!(after(plain(), MODE_ANNOTATION).is_none());
    assert!(after(ordered("a", "{}"), MODE_ANNOTATION).unwrap().is_refused());
}

#[test]
fn only_the_named_warnings_are_acknowledged() {
    let doubtful = || Object::from(&firewall("a", &["0.0.0.0/0: 1 Deny TCP 80-90"]));
    let with = |names| annotated(doubtful(), "kubecast.io/acknowledge", names);
    assert_eq!(among(&[]).topics(doubtful()), ["range-end", "both-families"]);
    assert_eq!(among(&[]).topics(with("range-end")), ["both-families"]);
    assert_eq!(among(&[]).topics(with("both-families, range-end\n")), NONE);
    assert_eq!(warnings("the nearest name is range-end", with("range-ends"), &among(&[])).len(), 1);
}

#[test]
fn turning_an_enforced_policy_to_audit_is_flagged() {
    let audited = [annotated(plain(), MODE_ANNOTATION, "audit"), ordered("a", "mode: Audit")];
    for (enforced, audited) in [plain(), ordered("a", "{}")].iter().zip(&audited) {
        assert_eq!(among(&[]).replacing(enforced).topics(audited), ["turns-off"]);
        assert_eq!(among(&[]).replacing(audited).topics(audited), NONE);
        assert_eq!(among(&[]).replacing(audited).topics(enforced), NONE);
        assert_eq!(among(&[]).topics(audited), NONE);
    }
}

#[test]
fn the_manual_lists_every_warning() {
    let manual = include_str!("../../../../docs/operators/checks.md");
    assert!(Topic::ALL.iter().all(|topic| manual.contains(&format!("| `{}` |", topic.name()))));
}
