//! Which objects to wake when a row changes: those whose last plan looked for it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::ovn::api::names::Subject;
use crate::ovn::plan::replica::Topic;

#[derive(Default)]
pub struct Subscriptions {
    readers: HashMap<Topic, HashSet<Arc<Subject>>>,
    topics: HashMap<Arc<Subject>, Vec<Topic>>,
}

impl Subscriptions {
    pub fn replace(&mut self, subject: Subject, topics: Vec<Topic>) {
        for topic in self.topics.remove(&subject).unwrap_or_default() {
            let Some(readers) = self.readers.get_mut(&topic) else { continue };
            readers.remove(&subject);
            if readers.is_empty() {
                self.readers.remove(&topic);
            }
        }
        if !topics.is_empty() {
            let subject = Arc::new(subject);
            for topic in &topics {
                self.readers.entry(topic.clone()).or_default().insert(subject.clone());
            }
            self.topics.insert(subject, topics);
        }
    }

    pub fn readers(&self, topic: &Topic) -> impl Iterator<Item = &Subject> {
        self.readers.get(topic).into_iter().flatten().map(Arc::as_ref)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ovn::plan::rows::Switch;

    #[test]
    fn a_plan_replaces_the_last_ones_topics_and_nothing_lingers() {
        let (blue, red) = (Topic::of::<Switch>("blue"), Topic::of::<Switch>("red"));
        let mut subscriptions = Subscriptions::default();
        subscriptions.replace(Subject::Cluster, vec![blue.clone(), blue.clone()]);
        subscriptions.replace(Subject::Cluster, vec![red.clone()]);
        assert_eq!(subscriptions.readers(&blue).count(), 0);
        assert!(subscriptions.readers(&red).eq([&Subject::Cluster]));
        subscriptions.replace(Subject::Cluster, Vec::new());
        assert!(subscriptions.readers.is_empty() && subscriptions.topics.is_empty());
    }
}
