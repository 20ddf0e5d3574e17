//! Leader election and shards.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use kubecast_actors::{
    Controller, Election, Manager, Trigger,
    testing::{Fault, Injection, Proxy, Running, until},
};
use serde_json::json;

use crate::fixture::*;

/// Too long for a test to outlast, so any handover under it was a deliberate one.
const NEVER_EXPIRES: u16 = 3000;

struct Replica {
    running: Running,
    probe: Arc<Probe>,
    proxy: Proxy,
    trigger: Trigger,
}

impl Replica {
    /// It has exactly the permissions that it declares.
    async fn start(world: &World, body: Body, election: Election) -> Self {
        let (probe, trigger) = (Probe::new(), Trigger::new());
        let controller =
            Controller::new(world.name, Script(Arc::clone(&probe), body)).cache(world.here::<Widget>());
        let manager: Manager =
            world.manager().election(election).controller(controller.sharded().triggered_by(&trigger));
        let proxy = Proxy::for_kubeconfig(&server().await.account(world.name, &manager.rbac()).await).await;
        Self { running: Running::start(manager.config(proxy.config())).await, probe, proxy, trigger }
    }

    async fn says(&self, text: &str) {
        until(&format!("a replica says {text:?}"), async || {
            get(&self.running, "health", "/readyz").await.1.contains(text)
        })
        .await;
    }

    /// Silences its watch of Widgets, and any that it opens later.
    fn stall_widgets(&self) -> Injection {
        self.proxy.inject(Fault::Stall, |request| request.is_watch() && request.path.ends_with("widgets"))
    }

    /// The objects that it runs now.
    async fn objects(&self) -> BTreeSet<String> {
        self.running.idle().await;
        self.probe.take();
        self.trigger.wake_all();
        self.running.idle().await;
        self.probe.take().into_iter().collect()
    }
}

fn election(world: &World, identity: &str, seconds: u16) -> Election {
    Election::new(world.name).identity(identity).lease_seconds(seconds)
}

async fn holder(world: &World) -> String {
    world.api::<Lease>().get(world.name).await.unwrap().spec.unwrap().holder_identity.unwrap()
}

#[tokio::test]
async fn a_warm_standby_takes_over_as_soon_as_the_leader_stops() {
    let world = World::new("handover").await;
    let hangs: Body = body!(|widget, _, probe| {
        probe.note(widget.name_any());
        probe.wait().await;
    });
    world.widget("a", 1).await;
    let leader = Replica::start(&world, hangs, election(&world, "one", NEVER_EXPIRES)).await;
    leader.probe.saw("a", 1).await;
    let standby = Replica::start(&world, NOTE_RUNS, election(&world, "two", NEVER_EXPIRES)).await;
    standby.says("widgets.test.example.com in handover: 1 cached").await;
    standby.says("watch leases.coordination.k8s.io in handover: 1 cached").await;
    assert_eq!((get(&standby.running, "health", "/readyz").await.0, standby.objects().await.len()), (200, 0));

    standby.proxy.take_requests();
    leader.running.stop().await;
    standby.probe.saw("a1", 1).await;
    assert!(
        standby
            .proxy
            .take_requests()
            .iter()
            .all(|request| request.is_watch() || request.path.contains("leases"))
    );
    let spec = world.api::<Lease>().get(world.name).await.unwrap().spec.unwrap();
    assert_eq!((spec.holder_identity.unwrap().as_str(), spec.lease_transitions), ("two", Some(1)));
}

#[tokio::test]
async fn a_standby_whose_watches_are_silent_catches_up_before_its_first_run() {
    let world = World::new("behind").await;
    world.widget("a", 1).await;
    let leader = Replica::start(&world, NOTE_RUNS, election(&world, "one", NEVER_EXPIRES)).await;
    leader.probe.saw("a1", 1).await;
    let standby = Replica::start(&world, NOTE_RUNS, election(&world, "two", NEVER_EXPIRES)).await;
    standby.running.idle().await;

    let _stall = standby.stall_widgets();
    world.widget("a", 2).await;
    leader.probe.saw("a2", 1).await;
    leader.running.stop().await;
    standby.probe.saw("a2", 1).await;
    assert_eq!(standby.probe.notes(), ["a2"]);
}

#[tokio::test]
async fn a_standby_sees_the_writes_that_the_last_holder_never_heard_back() {
    let notes_and_writes: Body = body!(|widget, cx, probe| {
        probe.note(format!("found {}", json!(widget)["status"]["size"]));
        probe.wait().await;
        cx.set_status(&json!({"size": 7})).await?;
        probe.note("wrote");
    });
    let world = World::new("unheard").await;
    world.widget("a", 1).await;
    let leader = Replica::start(&world, notes_and_writes, election(&world, "one", NEVER_EXPIRES)).await;
    leader.probe.saw("found null", 1).await;
    let standby = Replica::start(&world, notes_and_writes, election(&world, "two", NEVER_EXPIRES)).await;
    standby.running.idle().await;

    let _stalls = [leader.stall_widgets(), standby.stall_widgets()];
    leader.probe.release(1);
    leader.probe.saw("wrote", 1).await;
    leader.running.stop().await;
    until("the standby runs", async || !standby.probe.notes().is_empty()).await;
    assert_eq!(standby.probe.notes(), ["found 7"]);
}

#[tokio::test]
async fn a_lease_that_ran_out_costs_its_next_holder_a_list_and_the_same_holder_none() {
    let world = World::new("ran-out").await;
    let lists = |replica: &Replica| {
        replica
            .proxy
            .take_requests()
            .iter()
            .filter(|it| it.path.ends_with("widgets") && !it.is_watch())
            .count()
    };
    let hold = async |seconds: u16| {
        let spec = json!({"holderIdentity": "crashed", "leaseDurationSeconds": seconds});
        world.put::<Lease>(world.name, json!({"spec": spec})).await;
    };
    world.widget("deleted", 1).await;
    hold(NEVER_EXPIRES).await;
    let replica = Replica::start(&world, NOTE_RUNS, election(&world, "one", 6)).await;
    replica.running.idle().await;
    replica.proxy.take_requests();

    let _stall = replica.stall_widgets();
    world.api::<Widget>().delete("deleted", &Default::default()).await.unwrap();
    world.widget("a", 1).await;
    hold(1).await;
    replica.probe.saw("a1", 1).await;
    assert_eq!((replica.probe.count("deleted1"), lists(&replica)), (0, 1));

    let cut_off = replica.proxy.inject(Fault::Cut, |request| request.path.contains("leases"));
    replica.says("ran-out standby").await;
    replica.probe.take();
    drop(cut_off);
    replica.probe.saw("a1", 1).await;
    assert_eq!(lists(&replica), 0);
}

#[tokio::test]
async fn a_leader_that_cannot_renew_stops_before_another_starts_and_later_stands_by() {
    let world = World::new("cut-off").await;
    let slow_writer: Body = body!(|_, cx, probe| {
        probe.note("started");
        probe.wait().await;
        probe.note("went on");
        cx.set_status(&json!({"size": 1})).await?;
    });
    world.widget("a", 1).await;
    let old = Replica::start(&world, slow_writer, election(&world, "old", 6)).await;
    old.probe.saw("started", 1).await;
    let cut_off = old.proxy.inject(Fault::Cut, |request| request.path.contains("leases"));
    let new = Replica::start(&world, NOTE_RUNS, election(&world, "new", NEVER_EXPIRES)).await;
    new.probe.saw("a1", 1).await;

    old.probe.release(10);
    world.widget("b", 1).await;
    drop(cut_off);
    old.says("cut-off standby").await;
    old.running.idle().await;
    assert_eq!((old.probe.count("went on"), holder(&world).await.as_str()), (0, "new"));
    new.running.stop().await;
    old.probe.saw("went on", 2).await;
}

/// The run blocks the only thread, so nothing can notice the deadline until the run itself does.
#[tokio::test]
async fn a_process_frozen_past_its_deadline_does_not_write() {
    let world = World::new("frozen").await;
    let freezes: Body = body!(|_, cx, probe| {
        if probe.notes().is_empty() {
            std::thread::sleep(Duration::from_millis(2100));
            probe.note(
                cx.set_status(&json!({"size": 1}))
                    .await
                    .map_or_else(|error| error.to_string(), |_| "wrote".into()),
            );
        }
    });
    world.widget("a", 1).await;
    let replica = Replica::start(&world, freezes, election(&world, "one", 3)).await;
    until("the run is over", async || !replica.probe.notes().is_empty()).await;
    assert_eq!(replica.probe.notes(), ["this replica no longer holds the lease"]);
    assert!(!replica.proxy.take_requests().iter().any(|request| request.path.ends_with("/status")));
}

#[tokio::test]
async fn another_programs_hold_on_the_lease_excludes_every_shard() {
    let world = World::new("migration").await;
    let held_by = async |holder: &str| {
        world
            .put::<Lease>(
                world.name,
                json!({"spec": {"holderIdentity": holder, "leaseDurationSeconds": NEVER_EXPIRES}}),
            )
            .await;
    };
    held_by("go-operator").await;
    let replica = Replica::start(&world, NOTE_RUNS, election(&world, "ours", NEVER_EXPIRES).shards(2)).await;
    replica.says("watch leases.coordination.k8s.io in migration: 2 cached").await;
    replica.says("migration standby").await;
    held_by("").await;
    replica.says("shards {0, 1} of 2").await;
    // client-go keeps our annotations when it takes the Lease.
    held_by("go-operator").await;
    replica.says("migration standby").await;
}

#[tokio::test]
async fn shards_spread_over_replicas_and_gather_again() {
    let world = World::new("shards").await;
    for index in 0..24 {
        world.widget(&format!("w{index}x"), 1).await;
    }
    let start = async |identity| {
        Replica::start(&world, NOTE_RUNS, election(&world, identity, NEVER_EXPIRES).shards(4)).await
    };
    let first = start("first").await;
    first.says("shards {0, 1, 2, 3} of 4").await;
    let all = first.objects().await;
    assert_eq!(all.len(), 24);

    let second = start("second").await;
    first.says("shards {0, 1} of 4").await;
    second.says("shards {2, 3} of 4").await;
    let (ours, theirs) = (first.objects().await, second.objects().await);
    assert!(ours.is_disjoint(&theirs) && !ours.is_empty() && !theirs.is_empty() && &ours | &theirs == all);

    first.running.stop().await;
    second.says("shards {0, 1, 2, 3} of 4").await;
    assert_eq!(second.objects().await, all);
    second.running.stop().await;
    let left: Vec<_> =
        world.api::<Lease>().list(&Default::default()).await.unwrap().iter().map(Lease::name_any).collect();
    assert_eq!(left, ["shards", "shards-shard-1", "shards-shard-2", "shards-shard-3"]);
}

#[tokio::test]
async fn a_replica_with_another_shard_count_is_refused_until_the_old_ones_have_left() {
    let world = World::new("recount").await;
    world.widget("a", 1).await;
    let old = Replica::start(&world, NOTE_RUNS, election(&world, "old", NEVER_EXPIRES).shards(2)).await;
    old.says("shards {0, 1} of 2").await;
    let new = Replica::start(&world, NOTE_RUNS, election(&world, "new", 4).shards(3)).await;
    new.says("refused: old runs 2 shard(s) and this replica wants 3").await;
    assert_eq!((old.objects().await.len(), new.objects().await.len()), (1, 0));
    old.running.stop().await;
    new.says("shards {0, 1, 2} of 3").await;
    new.probe.saw("a1", 1).await;
}
