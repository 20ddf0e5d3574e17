use std::collections::BTreeMap;

use serde_json::json;

use super::*;
use crate::firewall::model::OrderedPolicy;

const START: i64 = 1_000;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// Nodes with one letter for a name, and the status as the API server would keep it.
struct Fleet {
    policy: OrderedPolicy,
    nodes: BTreeMap<char, Node>,
    status: Option<RolloutStatus>,
    now: i64,
}

struct Node {
    place: Place,
    created: i64,
    unready_since: Option<i64>,
    standing: Standing,
}

impl Fleet {
    fn new(steps: &[&str], pause: u32, names: &str) -> Self {
        let spec =
            json!({ "subject": { "nodes": {} }, "rollout": { "steps": steps, "pauseSeconds": pause } });
        let policy = OrderedPolicy::read(Version { generation: 2, ..Version::default() }, &spec).unwrap();
        let node = |name: char| Node {
            place: Place { control_plane: false, node: name.into() },
            created: 0,
            unready_since: None,
            standing: Standing::Waiting,
        };
        Self {
            policy,
            nodes: names.chars().map(|name| (name, node(name))).collect(),
            status: None,
            now: START,
        }
    }

    fn node(&mut self, name: char) -> &mut Node {
        self.nodes.get_mut(&name).unwrap()
    }

    fn enforce(&mut self, names: &str) -> &mut Self {
        names.chars().for_each(|name| self.node(name).standing = Standing::Done);
        self
    }

    fn after(&mut self, seconds: i64) -> &mut Self {
        self.now += seconds;
        self
    }

    /// The state, the nodes whose turn has come, and the message.
    fn plan(&mut self) -> String {
        let members = self.nodes.values().map(|node| Member {
            place: &node.place,
            created: Some(at(node.created)),
            unready_since: node.unready_since.map(at),
            standing: node.standing.clone(),
        });
        let (rollout, version) = (self.policy.rollout.as_ref().unwrap(), &self.policy.version);
        let Plan { status, message, .. } =
            plan(rollout, version, self.status.as_ref(), &Vec::from_iter(members), at(self.now));
        let reached =
            self.nodes.iter().filter(|(_, node)| status.has_reached(version.generation, &node.place));
        let line =
            format!("{:?} [{}] {message}", status.state, String::from_iter(reached.map(|(name, _)| name)));
        self.status = serde_json::from_value(json!(status)).unwrap();
        line.trim_end().to_owned()
    }
}

#[test]
fn each_step_waits_for_its_nodes_and_then_for_the_pause() {
    let mut fleet = Fleet::new(&["1", "50%"], 60, "abcde");
    assert_eq!(fleet.plan(), "Progressing [a] step 1 of 3: waiting for a");
    assert_eq!(
        fleet.after(200).enforce("a").plan(),
        "Progressing [a] step 1 of 3: pausing until 1970-01-01T00:21:00Z"
    );
    assert!(fleet.after(59).plan().starts_with("Progressing [a] "));
    assert_eq!(fleet.after(1).plan(), "Progressing [abc] step 2 of 3: waiting for b, c");
    assert!(fleet.enforce("bc").plan().contains("pausing"));
    assert_eq!(fleet.after(60).plan(), "Progressing [abcde] step 3 of 3: waiting for d, e");
    assert_eq!(fleet.enforce("de").plan(), "Complete [abcde]");
}

#[test]
fn a_step_that_adds_no_node_costs_no_pause() {
    let mut fleet = Fleet::new(&["1", "10%", "2"], 60, "abc");
    fleet.enforce("a").plan();
    assert_eq!(fleet.after(60).plan(), "Progressing [ab] step 3 of 4: waiting for b");
}

#[test]
fn with_no_nodes_it_is_complete_at_once() {
    assert_eq!(Fleet::new(&["1"], 60, "").plan(), "Complete []");
}

#[test]
fn a_failure_halts_it_until_a_retry_or_an_edit() {
    let mut fleet = Fleet::new(&["1"], 0, "ab");
    let halted = "Halted [] halted at step 1 of 2 by a: rolled back";
    for restart in [|it: &mut Version| it.retry = Some("1".into()), |it: &mut Version| it.generation += 1] {
        fleet.node('a').standing = Standing::Failed("rolled back".into());
        assert_eq!(fleet.plan(), halted);
        fleet.node('a').standing = Standing::Waiting;
        fleet.policy.version.retry = None;
        assert_eq!(fleet.after(3_600).plan(), halted);
        restart(&mut fleet.policy.version);
        assert_eq!(fleet.plan(), "Progressing [a] step 1 of 2: waiting for a");
    }
}

#[test]
fn a_node_of_an_earlier_step_that_turns_not_ready_halts_it() {
    let mut fleet = Fleet::new(&["1", "2"], 0, "abc");
    fleet.enforce("a").plan();
    fleet.node('c').unready_since = Some(START + 5);
    assert_eq!(fleet.after(10).plan(), "Progressing [ab] step 2 of 3: waiting for b");
    fleet.node('a').unready_since = Some(START + 5);
    assert_eq!(fleet.plan(), "Halted [] halted at step 2 of 3 by a: it turned NotReady");
}

#[test]
fn nodes_that_were_down_or_are_joining_neither_count_nor_halt_it() {
    let mut fleet = Fleet::new(&["1"], 0, "abc");
    fleet.node('a').unready_since = Some(START - 1);
    fleet.node('a').standing = Standing::Failed("silent".into());
    assert_eq!(fleet.plan(), "Progressing [ab] step 1 of 2: waiting for b");
    fleet.node('c').created = START + 5;
    fleet.node('c').unready_since = Some(START + 5);
    assert_eq!(fleet.after(10).enforce("b").plan(), "Complete [abc]");
}

#[test]
fn another_node_takes_the_place_of_one_that_leaves() {
    let mut fleet = Fleet::new(&["1"], 60, "abc");
    fleet.enforce("a").plan();
    fleet.nodes.remove(&'a');
    assert_eq!(fleet.after(60).plan(), "Progressing [b] step 1 of 2: waiting for b");
    assert!(fleet.enforce("b").plan().contains("pausing"));
}

#[test]
fn catching_up_with_a_set_does_not_begin_the_pause_again() {
    let mut fleet = Fleet::new(&["1"], 60, "ab");
    fleet.enforce("a").plan();
    fleet.node('a').standing = Standing::Waiting;
    assert_eq!(fleet.after(60).plan(), "Progressing [a] step 1 of 2: waiting for a");
    assert_eq!(fleet.enforce("a").plan(), "Progressing [ab] step 2 of 2: waiting for b");
}

#[test]
fn a_rollout_waits_while_every_node_is_down() {
    let mut fleet = Fleet::new(&["1"], 0, "ab");
    "ab".chars().for_each(|name| fleet.node(name).unready_since = Some(0));
    assert_eq!(fleet.plan(), "Progressing [] step 1 of 2: waiting for a node to be Ready");
    "ab".chars().for_each(|name| fleet.node(name).unready_since = None);
    assert_eq!(fleet.plan(), "Progressing [a] step 1 of 2: waiting for a");
}

#[test]
fn a_pause_that_a_fast_clock_began_is_no_longer_than_usual() {
    let mut fleet = Fleet::new(&["1"], 60, "ab");
    fleet.after(86_400).enforce("a").plan();
    assert!(fleet.after(-86_400).plan().contains("pausing"));
    assert_eq!(fleet.after(60).plan(), "Progressing [ab] step 2 of 2: waiting for b");
}
