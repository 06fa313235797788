//! Telling apart the callers to whom an upstream may show different tools.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::LazyLock;

use crate::config::Target;
use crate::upstream::Request;

/// Randomly keyed, so that no caller can aim at another's hash.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// Requests that look the same to their upstream, and so are shown the same list.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Viewer {
    pub(super) upstream: u64,
    /// The session, or the key where the upstream can tell keys apart. `None` if all callers look alike to it.
    pub(super) owner: Option<u64>,
    /// Outside a session, the rest of what the upstream sees: era, capabilities, forwarded headers and query.
    pub(super) variant: u64,
}

impl Viewer {
    pub fn of(request: &Request) -> Self {
        let upstream = &request.upstream;
        let (forwarded, knows_keys) = match &upstream.target {
            Target::Remote(remote) => (remote.forward_headers.as_slice(), !remote.forward_headers.is_empty()),
            Target::Program(program) => (&[][..], !program.shared),
        };
        let personal = request.personal.as_ref().map(|personal| personal.viewer.as_str());
        let key = personal.or(knows_keys.then_some(request.identity.caller.key.as_str()));
        let mut variant = HASHER.build_hasher();
        if request.session.is_none() {
            let capabilities = request.message.as_ref().and_then(|message| message.capabilities());
            (request.era, capabilities, &request.query).hash(&mut variant);
            forwarded.iter().for_each(|name| request.headers.get(name).hash(&mut variant));
        }
        Self {
            upstream: u64::from_le_bytes(upstream.place.first_chunk().copied().unwrap_or_default()),
            owner: request.session.as_deref().or(key).map(|owner| HASHER.hash_one((owner, personal))),
            variant: variant.finish(),
        }
    }
}
