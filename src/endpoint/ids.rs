//! Ids that two upstreams could both give out. The client gets them with the upstream's name inside.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

use sha2::{Digest, Sha256};

use crate::signer::Signer;
use crate::wire::json;

/// Where a message may name a task, below its `params` or `result`.
pub const TASK_PATHS: [&[&str]; 3] =
    [&["taskId"], &["task", "taskId"], &["_meta", "io.modelcontextprotocol/related-task", "taskId"]];

/// Randomly keyed, so that no caller can aim at another's hash.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// A handle that is signed for one key.
#[derive(Clone, Copy)]
pub enum Handle {
    Task,
    RequestState,
}

impl Handle {
    pub fn wrap(self, signer: &Signer, key: &str, upstream: &str, own: &str) -> String {
        signer.sign(&[self.purpose(), key], &tag(upstream, own))
    }

    /// The upstream's name and its own handle.
    pub fn open<'a>(self, signer: &Signer, key: &str, wrapped: &'a str) -> Option<(&'a str, &'a str)> {
        untag(signer.verify(&[self.purpose(), key], wrapped)?)
    }

    fn purpose(self) -> &'static str {
        match self {
            Self::Task => "endpoint task",
            Self::RequestState => "endpoint state",
        }
    }
}

/// No upstream's name has a colon.
pub fn tag(upstream: &str, own: &str) -> String {
    format!("{upstream}:{own}")
}

pub fn untag(tagged: &str) -> Option<(&str, &str)> {
    tagged.split_once(':')
}

/// The id or progress token of a server's request, in and out as JSON text. It needs no signature, since the answer
/// goes into the client's own session. It names that session, so that a late answer can't meet a newer one's question.
pub fn wrap_question(upstream: &str, session: Option<&str>, own: &str) -> String {
    json::quote(&tag(upstream, &tag(&fingerprint(session), own)))
}

/// Tells one of a client's sessions with an upstream from the next.
pub fn fingerprint(session: Option<&str>) -> String {
    hex::encode(&Sha256::digest(session.unwrap_or_default())[..4])
}

/// A key for one of this process's caches.
pub fn hash(value: impl Hash) -> u64 {
    HASHER.hash_one(value)
}
