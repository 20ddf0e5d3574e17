//! What the firewall needs of its host, in words that say what to change. The kernel says only EPERM or EINVAL.

use anyhow::{Error, Result, ensure};
use rustix::thread::{CapabilitySet, capabilities};

const OLDEST_KERNEL: (u32, u32) = (5, 18);

pub fn check_capabilities() -> Result<()> {
    let missing = missing_capabilities(capabilities(None)?.effective);
    ensure!(
        missing.is_empty(),
        "the agent lacks {}; add it to the container's securityContext.capabilities",
        missing.join(" and ")
    );
    Ok(())
}

fn missing_capabilities(mut held: CapabilitySet) -> Vec<&'static str> {
    // These two were split off from it, and it still grants them.
    if held.contains(CapabilitySet::SYS_ADMIN) {
        held |= CapabilitySet::BPF | CapabilitySet::PERFMON;
    }
    let needed = [
        (CapabilitySet::BPF, "CAP_BPF"),
        (CapabilitySet::NET_ADMIN, "CAP_NET_ADMIN"),
        (CapabilitySet::PERFMON, "CAP_PERFMON"),
    ];
    needed.into_iter().filter(|(capability, _)| !held.contains(*capability)).map(|(_, name)| name).collect()
}

/// Blames the kernel's age for a refusal, if it is too old. Vendors backport, so an old one is still tried first.
pub fn explain_refusal(error: Error) -> Error {
    explain_on(&rustix::system::uname().release().to_string_lossy(), error)
}

fn explain_on(release: &str, error: Error) -> Error {
    let mut numbers = release.split(|it: char| !it.is_ascii_digit()).map_while(|it| it.parse().ok());
    if numbers.next().zip(numbers.next()).is_none_or(|version| version >= OLDEST_KERNEL) {
        return error;
    }
    let (major, minor) = OLDEST_KERNEL;
    error.context(format!("Linux {release} is too old; upgrade this node to {major}.{minor} or later"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_old_kernel_is_blamed() {
        let explain = |release| format!("{:#}", explain_on(release, Error::msg("refused")));
        assert_eq!(
            explain("5.4.0-150-generic"),
            "Linux 5.4.0-150-generic is too old; upgrade this node to 5.18 or later: refused"
        );
        for release in ["5.18.0", "6.1-rc2", "10.0", "custom"] {
            assert_eq!(explain(release), "refused");
        }
    }

    #[test]
    fn sys_admin_stands_in_for_all_but_net_admin() {
        assert_eq!(missing_capabilities(CapabilitySet::SYS_ADMIN), ["CAP_NET_ADMIN"]);
        assert_eq!(missing_capabilities(CapabilitySet::NET_ADMIN), ["CAP_BPF", "CAP_PERFMON"]);
    }
}
