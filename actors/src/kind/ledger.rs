//! What is remembered about an object between runs. It lives outside the object's actor, so a panic, a timeout
//! or an eviction loses none of it.

use std::{collections::HashMap, sync::Arc};

use super::{Sighting, Topic};
use crate::{Key, cache::Entry, object::KindId};

/// A write, by its target and a digest of its body.
pub(crate) type Sent = (KindId, Key, u64);

/// Digests of what a write left behind. While either still holds, sending it again would change nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Receipt {
    pub(crate) version: u64,
    pub(crate) contents: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Ledger {
    /// Counts runs. Subscriptions and receipts carry the number of the last run that used them.
    pub(crate) run: u32,
    /// The object as the latest run found it.
    pub(crate) uid: Option<Box<str>>,
    pub(crate) read_at: Option<u64>,
    /// Kept until `gone` has succeeded.
    pub(crate) departed: Option<Arc<Entry>>,
    /// Boxed because most objects never read or write anything else.
    dealings: Option<Box<Dealings>>,
}

#[derive(Default)]
struct Dealings {
    topics: HashMap<Topic, u32>,
    receipts: HashMap<Sent, (Receipt, u32)>,
    echoes: Vec<(Sighting, u32)>,
}

impl Ledger {
    /// Whether a run of `key` has already read this version, or wrote it itself.
    pub(crate) fn knows(&self, key: &Key, sighting: &Sighting) -> bool {
        let is_echo = |(echo, _): &(Sighting, u32)| {
            (echo.version, echo.kind, &echo.key) == (sighting.version, sighting.kind, &sighting.key)
        };
        (sighting.is_subject
            && sighting.key == *key
            && self.read_at.is_some_and(|read| sighting.version <= read))
            || self.echoes().iter().any(is_echo)
    }

    pub(crate) fn has_just_written(&self) -> bool {
        self.echoes().last().is_some_and(|(_, run)| *run == self.run)
    }

    fn echoes(&self) -> &[(Sighting, u32)] {
        self.dealings.as_ref().map_or(&[], |dealings| &dealings.echoes)
    }

    pub(crate) fn expect_echo(&mut self, sighting: Sighting) {
        let echoes = &mut self.dealings.get_or_insert_default().echoes;
        // Those of the last two runs that wrote are kept. An older one that is still on its way costs a run.
        if let Some(&(_, previous)) = echoes.last().filter(|(_, run)| *run != self.run) {
            echoes.retain(|(_, run)| *run == previous);
        }
        echoes.push((sighting, self.run));
    }

    /// Returns whether the subscription is new.
    pub(crate) fn subscribe(&mut self, topic: Topic) -> bool {
        self.dealings.get_or_insert_default().topics.insert(topic, self.run).is_none()
    }

    pub(crate) fn receipt(&mut self, sent: &Sent) -> Option<Receipt> {
        let (receipt, run) = self.dealings.as_mut()?.receipts.get_mut(sent)?;
        *run = self.run;
        Some(*receipt)
    }

    /// An apply changes which fields are ours, which no receipt of an earlier one can show.
    pub(crate) fn void_receipts(&mut self, (kind, key, _): &Sent) {
        if let Some(dealings) = &mut self.dealings {
            dealings.receipts.retain(|(other_kind, other_key, _), _| (other_kind, other_key) != (kind, key));
        }
    }

    pub(crate) fn keep_receipt(&mut self, sent: Sent, receipt: Receipt) {
        self.dealings.get_or_insert_default().receipts.insert(sent, (receipt, self.run));
    }

    /// Drops what the current run did not use, and returns the subscriptions among that. A failed run may have
    /// stopped short of a read that matters, so it keeps them all.
    pub(crate) fn settle(&mut self, succeeded: bool) -> Vec<Topic> {
        let Some(dealings) = &mut self.dealings else { return Vec::new() };
        dealings.receipts.retain(|_, (_, run)| *run == self.run);
        dealings.topics.extract_if(|_, run| succeeded && *run != self.run).map(|(topic, _)| topic).collect()
    }

    pub(crate) fn into_topics(self) -> impl Iterator<Item = Topic> {
        self.dealings.into_iter().flat_map(|dealings| dealings.topics.into_keys())
    }
}
