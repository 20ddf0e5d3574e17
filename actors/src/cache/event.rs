//! One event of a watch.

use kube::core::Status;

use super::framing::Malformed;
use crate::core::{Result, Version, json};

/// Each holds the text from the start of its object.
pub(super) enum Event<'a> {
    Added(&'a [u8]),
    Modified(&'a [u8]),
    Deleted(&'a [u8]),
    Bookmark(&'a [u8], Version),
}

impl<'a> Event<'a> {
    /// An error event is an error.
    pub(super) fn read(line: &'a [u8]) -> Result<Self> {
        let object = &line[json::start_of(line, "object").ok_or(Malformed)?..];
        match json::find(line, ["type"]).ok_or(Malformed)? {
            br#""ADDED""# => Ok(Self::Added(object)),
            br#""MODIFIED""# => Ok(Self::Modified(object)),
            br#""DELETED""# => Ok(Self::Deleted(object)),
            br#""BOOKMARK""# => {
                let version = json::find(object, ["metadata", "resourceVersion"]).and_then(json::string);
                Ok(Self::Bookmark(object, Version::parse(&version.ok_or(Malformed)?)))
            }
            br#""ERROR""# => {
                let status = json::read::<Option<Status>>(line, ["object"]).ok_or(Malformed)?;
                Err(kube::Error::Api(status.boxed()).into())
            }
            _ => Err(Malformed.into()),
        }
    }
}
