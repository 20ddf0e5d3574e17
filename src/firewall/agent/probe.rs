//! Asks whether the API server can still be reached.

use std::{error::Error, io, time::Duration};

use kube::{Client, Config, client::Body};
use tokio::time::{sleep, timeout};

/// Long enough for one lost SYN, which is repeated after a second.
const PATIENCE: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contact {
    Answers,
    /// Nothing listens there. The firewall drops silently, so this is not its doing.
    Refuses,
    Silent,
}

#[derive(Clone)]
pub struct Probe {
    /// `None` for the cluster that the environment names.
    pub cluster: Option<Config>,
}

impl Probe {
    /// Makes a whole request on a new connection. An old one may be let through where a new one is not, and a load
    /// balancer on the node accepts connections that it cannot pass on.
    pub async fn ask(&self) -> Contact {
        let persist = async {
            loop {
                match self.request().await {
                    Ok(status) if !matches!(status.as_u16(), 502..=504) => return Contact::Answers,
                    Err(error) if is_refusal(&*error) => return Contact::Refuses,
                    failed => tracing::debug!("the API server did not answer: {failed:?}"),
                }
                sleep(PAUSE).await;
            }
        };
        timeout(PATIENCE, persist).await.unwrap_or(Contact::Silent)
    }

    pub async fn until_it_answers(self) {
        while self.ask().await != Contact::Answers {
            sleep(PATIENCE).await;
        }
    }

    async fn request(&self) -> Result<http::StatusCode, Box<dyn Error + Send + Sync>> {
        let mut config = match &self.cluster {
            Some(config) => config.clone(),
            None => Config::infer().await?,
        };
        config.default_retry = false;
        let request = http::Request::get("/version").body(Body::empty())?;
        Ok(Client::try_from(config)?.send(request).await?.status())
    }
}

fn is_refusal(error: &(dyn Error + 'static)) -> bool {
    std::iter::successors(Some(error), |&error| error.source())
        .filter_map(|error| error.downcast_ref::<io::Error>())
        .any(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}
