//! Tokens that have been verified, so that a call costs a hash and a lookup and not a signature check.

use std::collections::HashSet;
use std::sync::Arc;

use dashmap::DashMap;
use dashmap::mapref::one::Ref;
use jsonwebtoken::get_current_timestamp as now;

use super::claims::{Admitted, Verified};
use super::keys::Fingerprint;
use super::rejected::Rejected;

const MAX_TOKENS: usize = 20_000;

type Digest = [u8; 32];

/// It holds every identity that is in use, since only from here can one be cancelled.
#[derive(Default)]
pub struct Cache(DashMap<Digest, Verified>);

impl Cache {
    pub fn admit(&self, digest: &Digest, upstream: Option<&str>) -> Option<Result<Admitted, Rejected>> {
        Some(self.0.get(digest)?.admit(upstream))
    }

    /// When it is full, the tokens that no request is using are forgotten, to be verified again.
    pub fn insert(&self, digest: Digest, verified: Verified) -> Result<Ref<'_, Digest, Verified>, Rejected> {
        if self.0.len() >= MAX_TOKENS {
            self.0.retain(|_, known| Arc::strong_count(&known.identity) > 1);
            if self.0.len() >= MAX_TOKENS {
                return Err(Rejected::Unavailable(format!("{MAX_TOKENS} are in use at once")));
            }
        }
        Ok(self.0.entry(digest).or_insert(verified).downgrade())
    }

    /// Ends the tokens that have expired, and those whose signing key has been withdrawn.
    pub fn sweep(&self, signers: &[Fingerprint]) {
        let now = now();
        self.keep_only(|known| now < known.expires && signers.contains(&known.signer));
    }

    /// Ends the tokens that were issued for these sign-ins.
    pub fn end(&self, sign_ins: &HashSet<String>) {
        self.keep_only(|known| known.sign_in.as_ref().is_none_or(|id| !sign_ins.contains(id)));
    }

    fn keep_only(&self, is_good: impl Fn(&Verified) -> bool) {
        self.0.retain(|_, known| {
            let good = is_good(known);
            if !good {
                known.identity.revoked.cancel();
            }
            good
        });
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.sweep(&[]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::auth::Identity;
    use crate::auth::oauth::resource::Reach;
    use crate::principal::Caller;

    fn verified(signer: u8) -> Verified {
        let identity = Arc::new(Identity::new(Caller::agent("jwt:a")));
        Verified {
            identity,
            expires: u64::MAX,
            signer: [signer; 32],
            reach: Reach::Gateway,
            groups_left_out: false,
            sign_in: None,
        }
    }

    #[test]
    fn a_full_cache_keeps_only_the_tokens_in_use_and_can_still_end_them() {
        let cache = Cache::default();
        let in_use = cache.insert([255; 32], verified(1)).unwrap().admit(None).unwrap().identity;
        for n in 0..MAX_TOKENS {
            let mut digest = [0; 32];
            digest[..size_of::<usize>()].copy_from_slice(&n.to_le_bytes());
            cache.insert(digest, verified(2)).unwrap();
        }
        assert_eq!(cache.0.len(), 2);
        cache.sweep(&[[1; 32], [2; 32]]);
        assert!(!in_use.revoked.is_cancelled());
        cache.sweep(&[[2; 32]]);
        assert!(in_use.revoked.is_cancelled() && cache.admit(&[255; 32], None).is_none());
    }
}
