//! The lock-out guard: finds out whether new rules have cut the node off from the API server.

use std::{sync::Arc, time::Duration};

use kubecast_actors::Result;
use tokio::time::Instant;

use super::probe::Contact;
use crate::firewall::model::{Action, Match, NodeRules, Transport};

const FIRST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// The lowest port that the kernel gives a connection by default.
const EPHEMERAL: u16 = 32768;

/// The two sets of rules in a trial.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generation {
    New,
    Old,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    /// The API server answers under the new rules.
    Harmless,
    /// It does not, for some other reason.
    Outage,
    /// It answers under the old rules alone.
    LockOut,
}

/// What a trial does to the node.
pub trait Subject {
    async fn contact(&mut self) -> Contact;

    /// Whether the firewall has dropped any packet since the trial began.
    async fn has_dropped(&mut self) -> Result<bool>;

    async fn install(&mut self, generation: Generation) -> Result<()>;
}

/// Tries rules that have just gone in. Either generation may be in force afterwards.
pub async fn try_out(node: &mut impl Subject) -> Result<Finding> {
    // The pattern must show twice. Once, it could be an outage that ended as the old rules went back in.
    for round in 0..2 {
        if round > 0 {
            node.install(Generation::New).await?;
        }
        match node.contact().await {
            Contact::Answers => return Ok(Finding::Harmless),
            Contact::Silent if node.has_dropped().await? => {}
            Contact::Silent | Contact::Refuses => return Ok(Finding::Outage),
        }
        node.install(Generation::Old).await?;
        if node.contact().await != Contact::Answers {
            return Ok(Finding::Outage);
        }
    }
    Ok(Finding::LockOut)
}

/// A trial that met an outage, of rules that could be cutting the node off all the same. That is what happens when a
/// deny-all selects the control plane too: the workers must find their way back once it has been rescued.
pub struct Adjournment {
    rules: Arc<NodeRules>,
    pause: Duration,
    until: Instant,
}

impl Adjournment {
    /// `None` for rules that drop no TCP replies, which are not worth another look at the earlier ones.
    pub fn after(earlier: Option<Self>, rules: &Arc<NodeRules>) -> Option<Self> {
        let earlier = earlier.filter(|earlier| earlier.rules == *rules);
        let pause = earlier.map_or(FIRST_PAUSE, |earlier| (earlier.pause * 2).min(LONGEST_PAUSE));
        could_drop_replies(rules).then(|| Self { rules: rules.clone(), pause, until: Instant::now() + pause })
    }

    pub fn holds_for(&self, rules: &Arc<NodeRules>) -> bool {
        self.rules == *rules && Instant::now() < self.until
    }
}

fn could_drop_replies(rules: &NodeRules) -> bool {
    let mut denials =
        rules.all().filter(|rule| rule.action == Action::Deny && !rule.audit && !rule.allow_replies);
    denials.any(|rule| match rule.matcher {
        Match::Any => true,
        Match::Ports(Transport::Tcp, ports) => ports.last >= EPHEMERAL,
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::{Contact::*, Generation::*, *};

    struct Script {
        contacts: std::vec::IntoIter<Contact>,
        drops: bool,
        installed: Vec<Generation>,
    }

    impl Subject for Script {
        async fn contact(&mut self) -> Contact {
            self.contacts.next().unwrap()
        }

        async fn has_dropped(&mut self) -> Result<bool> {
            Ok(self.drops)
        }

        async fn install(&mut self, generation: Generation) -> Result<()> {
            self.installed.push(generation);
            Ok(())
        }
    }

    #[tokio::test]
    async fn only_silence_that_follows_the_rules_twice_is_a_lock_out() {
        let cases = [
            (vec![Answers], true, Finding::Harmless, vec![]),
            (vec![Refuses], true, Finding::Outage, vec![]),
            (vec![Silent], false, Finding::Outage, vec![]),
            (vec![Silent, Silent], true, Finding::Outage, vec![Old]),
            (vec![Silent, Answers, Answers], true, Finding::Harmless, vec![Old, New]),
            (vec![Silent, Answers, Silent, Silent], true, Finding::Outage, vec![Old, New, Old]),
            (vec![Silent, Answers, Silent, Answers], true, Finding::LockOut, vec![Old, New, Old]),
        ];
        for (contacts, drops, finding, installed) in cases {
            let mut script = Script { contacts: contacts.clone().into_iter(), drops, installed: Vec::new() };
            let found = try_out(&mut script).await.unwrap();
            assert_eq!((found, script.installed), (finding, installed), "{contacts:?}");
        }
    }
}
