//! Puts one workload on one daemon, or takes it off.
//!
//! Every sync starts from the daemon's own list. The id in status may by now be another workload's.

use http::StatusCode;

use super::client::{self, Session, quote};
use crate::rmd::{
    api::daemon::{Allocation, Workload},
    plan::{
        change::{Change, overlap},
        desired::Desired,
    },
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Daemon(#[from] client::Error),
    #[error("the daemon's workload of this name has origin {0}, and cannot be changed through its API")]
    Foreign(String),
    #[error("cores {cores} belong to workload {other}")]
    CoresTaken { cores: String, other: String },
    #[error("reservedCoreIds leaves none of this node's CPUs")]
    NoCores,
    #[error("the daemon accepted the request, but does not hold what was asked for")]
    NotHonoured,
}

impl Error {
    /// Whether the daemon gave no usable answer, so that trying again may help.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Daemon(error) if !matches!(error, client::Error::Refused { .. }))
    }
}

/// What earlier syncs learned that a list does not show. Losing it costs at most one needless or missed write.
#[derive(Clone, Default)]
pub struct LastApplied {
    /// The last request that was accepted or found met, and what came of it.
    /// Sending it again would only make the workload flap.
    accepted: Option<(Allocation, Workload)>,
    /// The daemon may list as successful what it does not hold. A PATCH that fails may have released the allocation,
    /// and a POST that got no answer may have overlapped the next write, and so got its cap.
    is_in_doubt: bool,
}

pub struct NodeSync<'a> {
    session: Session<'a>,
    uuid: &'a str,
    pub last_applied: LastApplied,
    /// The workload's presence or absence, once the daemon has shown either.
    pub observed: Option<Option<Workload>>,
}

impl<'a> NodeSync<'a> {
    pub fn new(session: Session<'a>, uuid: &'a str, last_applied: LastApplied) -> Self {
        Self { session, uuid, last_applied, observed: None }
    }

    /// Returns the status of the write, if one was needed.
    pub async fn place(&mut self, wanted: &Desired) -> Result<Option<StatusCode>, Error> {
        let (held, listed) = self.find().await?;
        let wanted = self.resolve(wanted).await?;
        let code = match held {
            None => self.create(&wanted).await?,
            Some(held) if held.is_foreign() => return Err(Error::Foreign(quote(&held.origin))),
            Some(held) => match self.change(&held, &wanted)? {
                Change::None => {
                    self.last_applied.accepted = Some((wanted, held));
                    return Ok(None);
                }
                Change::Patch => self.patch(&held, &wanted).await?,
                Change::Replace => {
                    // Checked before the delete, so that a clash does not cost the old allocation.
                    if let Some((other, cores)) = overlap(&listed, &held, &wanted) {
                        let other = quote(if other.uuid.is_empty() { &other.id } else { &other.uuid });
                        return Err(Error::CoresTaken { cores: quote(&cores.to_string()), other });
                    }
                    self.replace(&held, &wanted).await?
                }
            },
        };
        self.last_applied = LastApplied::default();
        let held = self.find().await?.0.ok_or(Error::NotHonoured)?;
        let is_honoured = Change::between(&held, &wanted, None) == Change::None;
        self.last_applied.accepted = Some((wanted, held));
        if is_honoured { Ok(Some(code)) } else { Err(Error::NotHonoured) }
    }

    /// A foreign workload of the same name was never ours, and stays.
    pub async fn remove(&mut self) -> Result<(), Error> {
        if let Some(held) = self.find().await?.0.filter(|held| !held.is_foreign()) {
            self.session.delete(&held).await?;
        }
        Ok(())
    }

    /// The workload of our name, and all of them.
    async fn find(&mut self) -> Result<(Option<Workload>, Vec<Workload>), Error> {
        let listed = self.session.list().await?;
        let held = listed.iter().find(|held| held.uuid == self.uuid).cloned();
        self.observed = Some(held.clone().filter(|held| !held.is_foreign()));
        Ok((held, listed))
    }

    async fn resolve(&mut self, wanted: &Desired) -> Result<Allocation, Error> {
        let mut allocation = wanted.allocation.clone();
        if let Some(reserved) = &wanted.all_cores_but {
            let cores = self.session.cpus().await?.without(reserved);
            if cores.is_empty() {
                return Err(Error::NoCores);
            }
            allocation.core_ids = cores.one_by_one();
        }
        Ok(allocation)
    }

    fn change(&self, held: &Workload, wanted: &Allocation) -> Result<Change, Error> {
        let earlier =
            self.last_applied.accepted.as_ref().filter(|(_, got)| got == held).map(|(sent, _)| sent);
        match Change::between(held, wanted, earlier) {
            _ if self.last_applied.is_in_doubt => Ok(Change::Replace),
            Change::Patch | Change::Replace if earlier == Some(wanted) => Err(Error::NotHonoured),
            change => Ok(change),
        }
    }

    async fn patch(&mut self, held: &Workload, wanted: &Allocation) -> Result<StatusCode, Error> {
        let answer = self.session.patch(held, wanted).await;
        // Below 500 the daemon turned the request away before it touched anything.
        let was_turned_away =
            matches!(&answer, Err(client::Error::Refused { code, .. }) if !code.is_server_error());
        self.last_applied.is_in_doubt = answer.is_err() && !was_turned_away;
        match answer {
            Err(client::Error::Refused { .. }) if !was_turned_away => self.replace(held, wanted).await,
            answer => Ok(answer?),
        }
    }

    async fn replace(&mut self, held: &Workload, wanted: &Allocation) -> Result<StatusCode, Error> {
        self.session.delete(held).await?;
        self.observed = Some(None);
        self.last_applied = LastApplied::default();
        self.create(wanted).await
    }

    async fn create(&mut self, wanted: &Allocation) -> Result<StatusCode, Error> {
        let answer = self.session.create(self.uuid, wanted).await.map_err(Error::from);
        self.last_applied.is_in_doubt = wanted.mba.is_set() && answer.as_ref().is_err_and(Error::is_outage);
        answer
    }
}
