//! What a validator or a mutator is given.

use k8s_openapi::api::authentication::v1::UserInfo;
use kube::{Client, core::admission::Operation};

use super::verdict::Verdict;
use crate::core::{Error, Object, Result, json};

/// An object on its way into the cluster.
///
/// A unit test builds one with [`create`](Self::create), [`update`](Self::update) or [`delete`](Self::delete), and sets
/// whichever fields matter. That needs a Tokio runtime. Its client reaches no server until you replace it.
///
/// ```
/// # use k8s_openapi::api::core::v1::Secret;
/// # use kubecast_actors::{Result, Review, Verdict};
/// async fn validate(review: Review<Secret>) -> Result<Verdict> {
///     Ok(match review.user.username.as_deref() {
///         Some("intern") => Verdict::allow().forbidden("data", "ask an administrator"),
///         _ => Verdict::allow(),
///     })
/// }
///
/// # #[tokio::main] async fn main() {
/// let mut review = Review::create(Secret::default());
/// review.user.username = Some("intern".into());
/// assert!(!validate(review).await.unwrap().is_allowed());
/// # }
/// ```
#[non_exhaustive]
pub struct Review<K> {
    /// The object as it would be stored, or, for a deletion, as it is.
    pub object: K,
    /// For an update, the object before it, unless that does not decode: a broken object can always be mended.
    pub old: Option<K>,
    /// Whether this is a deletion.
    pub is_deletion: bool,
    /// What is being done to the object.
    pub operation: Operation,
    /// Who is doing it.
    pub user: UserInfo,
    /// Whether nothing will be stored. A webhook must then have no side effect.
    pub is_dry_run: bool,
    /// For live reads. A [`Reader`](crate::Reader) is cheaper, but can lag behind the request before this one.
    pub client: Client,
}

impl<K> Review<K> {
    /// The creation of `object`, for a test.
    pub fn create(object: K) -> Self {
        Self::for_test(Operation::Create, object, None)
    }

    /// An update from `old` to `object`, for a test.
    ///
    /// ```
    /// # use kube::core::admission::Operation;
    /// # use kubecast_actors::Review;
    /// # #[tokio::main] async fn main() {
    /// let (update, deletion) = (Review::update("old", "new"), Review::delete("old"));
    /// assert_eq!((update.operation, update.old, update.object), (Operation::Update, Some("old"), "new"));
    /// assert_eq!((deletion.operation, deletion.old, deletion.object), (Operation::Delete, None, "old"));
    /// # }
    /// ```
    pub fn update(old: K, object: K) -> Self {
        Self::for_test(Operation::Update, object, Some(old))
    }

    /// The deletion of `object`, for a test.
    pub fn delete(object: K) -> Self {
        Self::for_test(Operation::Delete, object, None)
    }

    fn for_test(operation: Operation, object: K, old: Option<K>) -> Self {
        let refuse = |_| async {
            Err::<http::Response<String>, _>(Error::msg("this Review was built with no server"))
        };
        let client = Client::new(tower::service_fn(refuse), "default");
        let is_deletion = operation == Operation::Delete;
        Self { object, old, is_deletion, operation, user: UserInfo::default(), is_dry_run: false, client }
    }
}

impl<K: Object> Review<K> {
    /// Reads the `request` of an AdmissionReview. If its object does not decode, that decides it.
    pub(super) fn decode(request: &[u8], client: Client) -> Result<Self, Verdict> {
        let operation = json::read::<Option<Operation>>(request, ["operation"]).unwrap_or(Operation::Create);
        let is_deletion = operation == Operation::Delete;
        let decode = |member| json::decode::<K>(json::find(request, [member]).unwrap_or_default());
        match decode(if is_deletion { "oldObject" } else { "object" }) {
            Ok(object) => Ok(Self {
                object,
                old: (!is_deletion).then(|| decode("oldObject").ok()).flatten(),
                is_deletion,
                operation,
                user: json::read(request, ["userInfo"]),
                is_dry_run: json::read(request, ["dryRun"]),
                client,
            }),
            Err(_) if is_deletion => Err(Verdict::allow()),
            Err(defect) => {
                let (field, problem) = defect.split_once(": ").unwrap_or((".", &defect));
                Err(Verdict::allow().invalid(field, problem))
            }
        }
    }
}
