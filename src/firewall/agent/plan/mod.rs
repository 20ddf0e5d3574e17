//! Works out what the node should have, from the NodeState, the ordered policies, its devices and the time.

mod fit;
mod interfaces;
mod offer;

use std::{io, sync::Arc};

use k8s_openapi::jiff::Timestamp;

use self::{
    fit::{Change, Fitted, fit},
    interfaces::Survey,
};
pub use self::{
    interfaces::main_interfaces,
    offer::{Gap, Offer, Offered, OwnNode, problem},
};
use super::rollback::{Target, Wanted};
use crate::firewall::{
    api::ReportedProblem,
    kernel::LinkNews,
    model::{BoundPolicy, NodeRules, Policies, Tiers},
};

/// What is known of the NodeState.
#[derive(Clone, Debug, Default)]
pub enum Merged {
    /// It has not been read, or cannot be taken at its word.
    #[default]
    Unknown,
    /// There is none, and no IngressNodeFirewall selects the node.
    Absent,
    Rules {
        rules: Arc<NodeRules>,
        retry: Option<String>,
    },
}

#[derive(Default)]
pub struct Planner {
    pub merged: Merged,
    /// Absent until the policies have been read.
    pub offer: Option<Offer>,
    /// Why the last plan lacks some ordered policies as they are written.
    pub problems: Vec<ReportedProblem>,
    /// Why it lacks the NodeState's rules.
    pub refusal: Option<String>,
    /// When the next rule expires.
    pub next_expiry: Option<Timestamp>,
    survey: Survey,
    /// The rules that were last wanted, and what came of them. Finding that out can take several compilations.
    last_fit: Option<(Tiers, Fitted)>,
    /// The kept versions with their present lists, if those did not fit either.
    too_fresh: Option<Tiers>,
}

impl Planner {
    /// Whether this news calls for a new plan.
    pub fn hear(&mut self, news: &LinkNews, current: Option<&Target>) -> bool {
        self.survey.hear(news, &current.map(Target::wanted).unwrap_or_default())
    }

    /// `fits` says whether the kernel has room for some rules.
    pub fn plan(
        &mut self,
        current: &Target,
        fits: impl FnMut(&Tiers) -> Result<(), String>,
    ) -> io::Result<Wanted> {
        let (last, mut problems) = (current.wanted(), Vec::new());
        let (merged, retry) = match self.merged.clone() {
            Merged::Unknown => (None, None),
            Merged::Absent => (Some(Arc::default()), None),
            Merged::Rules { rules, retry } => (Some(rules), retry),
        };
        let chosen = match &self.offer {
            Some(offer) => offer.choose(&last, &mut problems),
            None => last.ordered().iter().map(|it| BoundPolicy::clone(it)).collect(),
        };
        let in_force = current.held.ordered.iter().filter_map(|held| current.rules.policy(&held.name));
        let stand_ins = in_force.map(|it| self.refreshed(it)).collect();
        let merged_now = merged.clone().unwrap_or_else(|| last.merged.clone());
        let [policies, stand_ins] = self.bind([chosen, stand_ins], &last, &merged_now)?;

        let Fitted { rules, refused } =
            self.fit(&last, Tiers::new(merged_now, policies), fits, &mut problems)?;
        self.refusal =
            refused.into_iter().find(|(change, _)| *change == Change::Merged).map(|(_, limit)| limit);
        self.problems = problems;
        let pending = rules.ordered().iter().chain(&stand_ins).flat_map(|it| it.all_rules());
        self.next_expiry = pending.filter_map(|rule| rule.expires).min();
        let merged = merged.filter(|_| self.refusal.is_none());
        Ok(Wanted { merged, retry, policies: rules.ordered().clone(), stand_ins })
    }

    /// Saved rules as they should be now, before anything is known of the cluster.
    pub fn without_expired(policies: &Policies) -> Policies {
        policies.iter().map(|it| BoundPolicy::clone(it).as_of(Timestamp::now()).into()).collect()
    }

    /// Gives policies the interfaces and rules that they have here and now.
    fn bind<const N: usize>(
        &mut self,
        lists: [Vec<BoundPolicy>; N],
        last: &Tiers,
        merged: &NodeRules,
    ) -> io::Result<[Policies; N]> {
        if lists.iter().all(Vec::is_empty) {
            return Ok(lists.map(|_| Policies::new()));
        }
        let addresses =
            self.offer.as_ref().and_then(|offer| offer.node.as_ref()).map(|node| &node.addresses[..]);
        let needs_main = lists.iter().flatten().any(|it| it.policy.interfaces.is_none());
        let (binder, now) = (self.survey.look(last, merged, addresses, needs_main)?, Timestamp::now());
        let bind = |it: BoundPolicy| {
            let bound = BoundPolicy { interfaces: binder.interfaces_of(&it.policy), ..it }.as_of(now);
            // Sharing what has not changed makes every later comparison quick.
            last.policy(bound.name()).filter(|old| ***old == bound).cloned().unwrap_or_else(|| bound.into())
        };
        Ok(lists.map(|policies| policies.into_iter().map(bind).collect()))
    }

    fn fit(
        &mut self,
        last: &Tiers,
        wanted: Tiers,
        mut fits: impl FnMut(&Tiers) -> Result<(), String>,
        problems: &mut Vec<ReportedProblem>,
    ) -> io::Result<Fitted> {
        let is_known = |(rules, fitted): &(Tiers, Fitted)| {
            *rules == wanted && (fitted.refused.is_empty() || fitted.rules.ordered() == last.ordered())
        };
        let known = self.last_fit.take().filter(is_known);
        let mut fitted = known.map_or_else(|| fit(last, &wanted, &mut fits), |(_, fitted)| fitted);
        let mut kept = Vec::new();
        for (change, limit) in &fitted.refused {
            let Change::Policy(name) = change else { continue };
            let generation = wanted.policy(name).map(|it| it.policy.version.generation);
            let outcome =
                if last.policy(name).is_some() { "keeps its last version" } else { "is left without it" };
            let message = format!("with policy {name}, {limit}, so the node {outcome}");
            problems.push(problem(name, generation, ReportedProblem::OVER_LIMIT, message));
            kept.extend(last.policy(name).map(|it| BoundPolicy::clone(it)));
        }
        // A version that is kept still loses its expired rules, and follows its interfaces and, with room, its lists.
        let [kept] = self.bind([kept], last, &fitted.rules.merged)?;
        let with = |versions: &Policies| {
            versions.iter().fold(fitted.rules.clone(), |rules, it| rules.with_policy(it.name(), Some(it)))
        };
        let choices = [with(&kept.iter().map(|it| self.refreshed(it).into()).collect()), with(&kept)];
        // One that was refused before is refused still.
        let is_new = |rules: &Tiers| *rules != wanted && Some(rules) != self.too_fresh.as_ref();
        let chosen = choices
            .iter()
            .find(|rules| **rules == fitted.rules || (is_new(rules) && fits(rules).is_ok()))
            .cloned();
        self.too_fresh = Some(choices[0].clone()).filter(|it| Some(it) != chosen.as_ref());
        fitted.rules = chosen.unwrap_or(fitted.rules);
        self.last_fit = Some((wanted, fitted.clone()));
        Ok(fitted)
    }

    fn refreshed(&self, policy: &BoundPolicy) -> BoundPolicy {
        self.offer.iter().fold(policy.clone(), |policy, offer| offer.refreshed(policy))
    }
}
