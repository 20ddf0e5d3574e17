//! The generated script, on the real kernel with the real `ip` and `iptables`. Only the UPF is a stand-in.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Command, Stdio},
};

use rustix::mount::{MountFlags, mount, mount_bind, mount_remount};
use serde_json::json;

use super::cluster::*;
use crate::support::netns::Netns;

/// Makes `root` a container's file system, in memory and inside the namespace: the host's programs read-only,
/// and an `/etc` of its own.
fn make_container(pod: &Netns, root: &Path, script: &str) {
    pod.run(|| {
        mount("tmpfs", root, "tmpfs", MountFlags::empty(), None).unwrap();
        for folder in ["dev", "run", "free5gc/upf", "free5gc/config"] {
            fs::create_dir_all(root.join(folder)).unwrap();
        }
        for folder in ["usr", "bin", "sbin", "lib", "lib64", "etc/alternatives"] {
            let (outside, inside) = (Path::new("/").join(folder), root.join(folder));
            if outside.exists() {
                fs::create_dir_all(&inside).unwrap();
                mount_bind(outside, &inside).unwrap();
                mount_remount(inside, MountFlags::BIND | MountFlags::RDONLY, "").unwrap();
            }
        }
        File::create(root.join("dev/null")).unwrap();
        mount_bind("/dev/null", root.join("dev/null")).unwrap();
        let programs = [("config/wrapper.sh", script), ("upf/upf", "#!/bin/sh\necho \"$$ $*\"\n")];
        for (path, text) in programs {
            // Written by another process: a thread of ours that forked meanwhile would keep the file busy.
            let path = root.join("free5gc").join(path);
            let write =
                Command::new("sh").args(["-c", r#"printf %s "$1" >"$0""#]).arg(&path).arg(text).status();
            assert!(write.unwrap().success());
            fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
        }
    });
}

#[tokio::test]
async fn the_script_run_twice_leaves_each_rule_and_route_once() {
    let (Some(pod), Some(data_network)) = (Netns::new(), Netns::new()) else { return };
    let cluster = Cluster::shared().await;
    let site = cluster.running_site("script").await;
    let pools = |prefixes: &[&str]| prefixes.iter().map(|it| json!({"prefix": it})).collect::<Vec<_>>();
    let networks = json!([
        {"name": "internet", "pool": pools(&["2001:db8::/64", "10.60.0.0/16", "10.61.0.0/24"])},
        {"name": "$(exit 1)", "pool": pools(&["10.60.0.5/16", "10.62.0.7/32", "10.63.0.1/24"])},
    ]);
    let instances = json!([{"name": "all", "interfaces": ["n3", "n6"], "dataNetworks": networks}]);
    site.edit(|spec| spec["networkInstances"] = instances).await;
    let files = site.rolled_to(2).await;
    assert_eq!(
        config(&files)["dnnList"],
        json!([
            {"cidr": "10.60.0.0/16", "dnn": "internet", "natifname": "n6"},
            {"cidr": "10.60.0.5/16", "dnn": "$(exit 1)", "natifname": "n6"},
        ])
    );

    pod.veth("n6", &data_network, "gateway");
    pod.address("n6", "203.0.113.10/24");
    let root = tempfile::tempdir().unwrap();
    make_container(&pod, root.path(), files["wrapper.sh"].as_str().unwrap());
    let run = |words: &str| {
        let mut command = pod.command("chroot");
        command.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").arg(root.path()).args(words.split(' '));
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (pid, output) = (child.id(), child.wait_with_output().unwrap());
        assert!(output.status.success() && output.stderr.is_empty(), "{words}: {output:?}");
        (pid, String::from_utf8(output.stdout).unwrap())
    };
    let lines = |words, mark| -> Vec<String> {
        let printed = run(words).1;
        let mut found: Vec<_> =
            printed.lines().filter_map(|line| Some(line.split_once(mark)?.1.trim().into())).collect();
        found.sort();
        found
    };

    for _ in 0..2 {
        let (pid, printed) = run("/free5gc/config//wrapper.sh");
        assert_eq!(printed, format!("{pid} -c /free5gc/config/upfcfg.yaml\n"), "the UPF replaces the shell");
        assert_eq!(lines("iptables -S", "-A "), ["FORWARD -j ACCEPT"]);
        assert_eq!(
            lines("iptables -t nat -S", "-A "),
            ["10.60.0.0/16", "10.61.0.0/24", "10.62.0.7/32", "10.63.0.0/24"]
                .map(|pool| format!("POSTROUTING -s {pool} -o n6 -j MASQUERADE"))
        );
        assert_eq!(
            lines("ip rule show table n6if", "from "),
            ["10.60.0.0/16", "10.61.0.0/24", "10.62.0.7", "10.63.0.1/24"]
                .map(|pool| format!("{pool} lookup n6if"))
        );
        assert_eq!(lines("ip rule show", "from all ").len(), 3, "the kernel's own rules stay");
        assert_eq!(lines("ip route show table n6if", ""), ["default via 203.0.113.1 dev n6"]);
        assert_eq!(lines("cat /etc/iproute2/rt_tables", ""), ["1200 n6if"]);
    }
}
