//! Flags, metrics, pins and the kernel's structs, against their records in `snapshots/`. `make snapshots` rewrites those.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write as _,
    fs,
    mem::offset_of,
    path::{Path, PathBuf},
};

use aya::maps::MapInfo;

use crate::agent::world::{Node, PIN_DIR, World, from_anywhere, policy, rule};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn compare(name: &str, lines: impl IntoIterator<Item = String>) {
    let (file, found) = (format!("{ROOT}/snapshots/{name}.txt"), BTreeSet::from_iter(lines));
    if std::env::var_os("KUBECAST_WRITE_SNAPSHOTS").is_some() {
        return fs::write(file, found.iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();
    }
    let recorded: BTreeSet<_> = fs::read_to_string(&file).unwrap().lines().map(str::to_owned).collect();
    let mark = |line| format!("{} {line}\n", if found.contains(line) { '+' } else { '-' });
    let changes: String = recorded.symmetric_difference(&found).map(mark).collect();
    assert!(
        changes.is_empty(),
        "{file} is stale: if this breaks no promise in CONTRIBUTING.md, run make snapshots\n{changes}"
    );
}

#[test]
fn flags_are_as_recorded() {
    let mut command = kubecast::cli::command();
    command.build();
    compare("flags", flags("kubecast", &command));
}

fn flags(path: &str, command: &clap::Command) -> Vec<String> {
    let own = command.get_arguments().filter(|flag| flag.get_id() != "help");
    let below = command.get_subcommands().filter(|command| command.get_name() != "help");
    let below = below.flat_map(|command| flags(&format!("{path} {}", command.get_name()), command));
    own.map(|flag| format!("{path} {}", describe(flag))).chain(below).chain([path.to_owned()]).collect()
}

fn describe(flag: &clap::Arg) -> String {
    let mut text = flag.to_string();
    let mut add = |label: &str, values: Vec<String>| {
        if !values.is_empty() {
            write!(text, " [{label}: {}]", values.join(", ")).unwrap();
        }
    };
    let aliases = flag.get_all_aliases().into_iter().flatten().map(|alias| format!("--{alias}"));
    add("also", flag.get_short().map(|short| format!("-{short}")).into_iter().chain(aliases).collect());
    add("env", flag.get_env().iter().map(|name| name.display().to_string()).collect());
    add("default", flag.get_default_values().iter().map(|value| value.display().to_string()).collect());
    add("values", flag.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect());
    add("split at", flag.get_value_delimiter().iter().map(char::to_string).collect());
    text + if flag.is_required_set() { " [required]" } else { "" }
}

/// The size of a struct, and the offset and size of each field. It does not compile unless all fields are named.
macro_rules! layout {
    ($type:ty: $($field:ident)*) => {{
        type Struct = $type;
        let _all_fields = |Struct { $($field: _),* }: Struct| ();
        let name = stringify!($type);
        let fields = [$((stringify!($field), offset_of!(Struct, $field)),)* ("", size_of::<Struct>())];
        let line = |[(field, at), (_, end)]: &[(&str, usize); 2]| format!("{name} {field} at {at} size {}", end - at);
        let size = format!("{name} size {}", size_of::<Struct>());
        fields.array_windows().map(line).chain([size]).collect::<Vec<_>>()
    }};
}

#[test]
fn the_structs_that_the_kernel_shares_are_as_recorded() {
    use kubecast_ebpf::{flow_table, limit, ranges, report, table};
    let layouts = [
        layout!(flow_table::Bucket: tags expiries keys),
        layout!(flow_table::Layout: seed buckets),
        layout!(limit::Limit: interval window within over by_source),
        layout!(limit::Clocks: tags clocks),
        layout!(report::Attention: watched followers),
        layout!(report::Follower: used_until network mask port ip_version any_rule rules),
        layout!(table::AddressMap: ipv4 ipv6),
        layout!(table::Entry: remote column unknown),
        layout!(ranges::Bucket: first count),
        layout!(ranges::Ranges<ranges::U128>: origin shift last_bucket directory),
        layout!(ranges::Ranges<u32>: origin shift last_bucket directory),
        layout!(ranges::Step<ranges::U128>: start value),
        layout!(ranges::Step<u32>: start value),
        layout!(ranges::U128: high low),
        layout!(report::Counter: packets bytes),
        layout!(report::Event: time ifindex length outcome transport source destination ip_version protocol has_transport audited egress would_pass is_extra reserved),
        layout!(report::Totals: allowed denied audited replies defective events_limited events_overflowed),
        layout!(report::WatchKey: source ports ip_version protocol reserved),
        layout!(report::WatchedDrops: packets ifindex outcome),
        layout!(table::Binding: ifindex framing tracking role egress ingress port),
        layout!(table::Header: bindings local egress seed event_interval jiffy jiffy_fraction),
        layout!(table::Port: bridge destination mark),
        layout!(table::RuleSet: services audited replies base),
    ];
    let name = |lines: &Vec<String>| lines[0].split([' ', '<']).next().unwrap().to_owned();
    let sources =
        files(&Path::new(ROOT).join("ebpf/src")).into_iter().map(|file| fs::read_to_string(file).unwrap());
    let declared = |source: String| source.replace(", packed", "").matches("#[repr(C)]\npub struct").count();
    assert_eq!(
        BTreeSet::from_iter(layouts.iter().map(name)).len(),
        sources.map(declared).sum::<usize>(),
        "one is missing"
    );
    compare("kernel-structs", layouts.concat());
}

#[tokio::test]
async fn metrics_and_pins_are_as_recorded() {
    let Some(world) = World::start(None).await else { return };
    let node = world.node("recorded").await;
    let (_operator, agent) = (world.operator().await, node.agent(&[]));
    // Between them, these bring every pin and label into being.
    for (order, mode) in [(1, "audit"), (2, "enforce")] {
        let mut policy = policy(mode, &node, from_anywhere(&[rule(order, "Deny", "UDP", order)]));
        policy["metadata"]["annotations"]["kubecast.io/mode"] = mode.into();
        policy["spec"]["allowReplies"] = true.into();
        world.apply(&policy).await;
    }
    let rules =
        [serde_json::json!({"action": "Deny", "protocols": [{"udp": {"destinationPort": {"number": 3}}}]})];
    let spec = serde_json::json!({"subject": {"nodes": {}, "interfaces": ["eth0"]}, "ingress": rules, "egress": rules});
    world
        .apply(&serde_json::json!({"apiVersion": "kubecast.io/v1alpha1", "kind": "NodeFirewallPolicy",
        "metadata": {"name": "both-ways"}, "spec": spec}))
        .await;
    world.kubectl("wait --for=condition=Enforced --timeout=90s nodefirewallpolicy/both-ways").await;
    world.kubectl("wait --for=condition=Auditing --timeout=90s ingressnodefirewall/audit").await;
    world.kubectl("wait --for=condition=Enforced --timeout=90s ingressnodefirewall/enforce").await;
    compare("pins", pins(&node));

    let mut families = scraped(&node.get(&agent, "metrics", "/metrics").await);
    for file in ["src", "actors/src"].iter().flat_map(|folder| files(&Path::new(ROOT).join(folder))) {
        add_declared(&mut families, &fs::read_to_string(file).unwrap());
    }
    let line = |((name, kind), labels)| format!("{name} {kind} {{{}}}", Vec::from_iter(labels).join(","));
    compare("metrics", families.into_iter().map(line));
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn pins(node: &Node) -> Vec<String> {
    let describe = |pin: PathBuf| {
        let name = pin.strip_prefix(PIN_DIR).unwrap().display().to_string();
        if let Some(link) = name.strip_prefix("links/") {
            return format!("links/IFINDEX{}", link.trim_start_matches(char::is_numeric));
        }
        let map = MapInfo::from_pin(&pin).unwrap();
        let (kind, key, value, entries) =
            (map.map_type().unwrap(), map.key_size(), map.value_size(), map.max_entries());
        format!("{name} {kind:?} key {key} value {value} entries {entries} flags {}", map.map_flags())
    };
    node.namespace.run(|| files(Path::new(PIN_DIR)).into_iter().map(describe).collect())
}

/// The labels of each name and type.
type Families = BTreeMap<(String, String), BTreeSet<String>>;

fn scraped(text: &str) -> Families {
    let family = |text: &str| {
        let (name, kind) = text.lines().next().unwrap().split_once(' ').unwrap();
        let series = text.lines().filter_map(|line| line.strip_prefix(name)?.split_once('{'));
        let labels =
            series.flat_map(|(_, labels)| labels.split("\",")).map(|pair| pair.split_once('=').unwrap().0);
        (
            (name.to_owned(), kind.to_owned()),
            labels.filter(|label| *label != "le").map(str::to_owned).collect(),
        )
    };
    text.split("# TYPE ").skip(1).map(family).collect()
}

/// Many series appear only after some event, or only in the operator, so the macros that make them are read too.
fn add_declared(families: &mut Families, source: &str) {
    for kind in ["counter", "gauge", "histogram"] {
        for call in source.split(&format!("{kind}!(")).skip(1) {
            let pieces: Vec<_> = call.split([';', '|']).next().unwrap().split('"').collect();
            let labels =
                pieces.windows(2).filter(|pair| pair[1].starts_with(" =>")).map(|pair| pair[0].to_owned());
            families.entry((pieces[1].to_owned(), kind.to_owned())).or_default().extend(labels);
        }
    }
}
