//! The company's issuer as the source of callers: knowing a good token, signing people in, and issuing tokens for them.

mod cache;
mod claims;
pub mod issuer;
mod keys;
mod rejected;
mod resource;
pub mod server;
pub mod sign_in;

use std::sync::{Arc, Weak};
use std::time::Duration;

use jsonwebtoken::AlgorithmFamily;
use sha2::{Digest, Sha256};

use self::cache::Cache;
pub use self::claims::Admitted;
use self::keys::SigningKeys;
pub use self::rejected::{Rejected, SignInError};
pub use self::resource::{Resource, base_of};
use self::server::AuthorizationServer;
use self::sign_in::{Backing, SignIns};
use crate::config::{CallerOAuth, File};

const MAX_TOKEN: usize = 16 << 10;
const SWEEP: Duration = Duration::from_secs(1);
/// Each look for ended sign-ins reaches this far into the last one's time, for slow commits and clocks that differ.
const OVERLAP: Duration = Duration::from_secs(60);

/// Checks the tokens of the configured issuer. Dropping it ends the streams that they opened.
pub struct Verifier {
    pub resource: Resource,
    pub sign_ins: Option<Arc<SignIns>>,
    pub server: Option<Arc<AuthorizationServer>>,
    settings: CallerOAuth,
    keys: Arc<SigningKeys>,
    cache: Cache,
}

impl Verifier {
    /// `None` if the config has no `oauth`. It starts even if the issuer is down, so that keys go on working.
    pub fn start(file: &File, backing: &Backing) -> Option<Arc<Self>> {
        let settings = file.oauth.clone()?;
        let (resource, sign_ins) =
            (Resource::new(file.public_url.as_ref()?, &settings), SignIns::new(&settings, backing));
        let issuing = sign_ins.as_ref().filter(|_| settings.authorization_server);
        let verifier = Arc::new(Self {
            server: issuing.map(|sign_ins| Arc::new(AuthorizationServer::new(&settings, &resource, sign_ins, backing))),
            resource,
            sign_ins,
            keys: SigningKeys::start(&settings),
            cache: Cache::default(),
            settings,
        });
        tokio::spawn(sweep(Arc::downgrade(&verifier)));
        if verifier.server.is_some() {
            tokio::spawn(follow_ended_sign_ins(Arc::downgrade(&verifier)));
        }
        Some(verifier)
    }

    /// The caller whose token this is, if it is good for `upstream`.
    pub async fn verify(&self, token: &[u8], upstream: Option<&str>) -> Result<Admitted, Rejected> {
        if token.len() > MAX_TOKEN {
            return Err(Rejected::invalid("is larger than 16 KiB"));
        }
        let digest = Sha256::digest(token).into();
        if let Some(known) = self.cache.admit(&digest, upstream) {
            return known;
        }
        let verified = Box::pin(self.verify_anew(token)).await?;
        self.cache.insert(digest, verified)?.admit(upstream)
    }

    async fn verify_anew(&self, token: &[u8]) -> Result<claims::Verified, Rejected> {
        if let Some(server) = self.server.as_ref().filter(|_| token.starts_with(server::ACCESS.as_bytes())) {
            return server.tokens.verify_access(token).await;
        }
        let header = (jsonwebtoken::decode_header(token).ok())
            .filter(|header| header.alg.family() != AlgorithmFamily::Hmac && header.crit.is_none())
            .ok_or_else(|| Rejected::invalid("is neither a key nor a JWT signed with RSA, ECDSA or EdDSA"))?;
        let (claims, signer) = self.keys.open(token, &header).await?;
        claims::check(&claims, signer, &self.settings, &self.resource)
    }
}

async fn sweep(verifier: Weak<Verifier>) {
    loop {
        tokio::time::sleep(SWEEP).await;
        let Some(verifier) = verifier.upgrade() else { return };
        let mut signers = verifier.keys.fingerprints();
        signers.extend(verifier.server.as_ref().map(|server| server.tokens.fingerprint()));
        verifier.cache.sweep(&signers);
    }
}

/// Any replica may end a sign-in. This runs apart from [`sweep`], so that a slow store can't delay an expiry.
async fn follow_ended_sign_ins(verifier: Weak<Verifier>) {
    let mut looked = chrono::Utc::now();
    loop {
        tokio::time::sleep(SWEEP).await;
        let Some(verifier) = verifier.upgrade() else { return };
        let now = chrono::Utc::now();
        if let Some(sign_ins) = &verifier.sign_ins
            && let Ok(ended) = sign_ins.ended_since(looked - OVERLAP).await
        {
            verifier.cache.end(&ended);
            looked = now;
        }
    }
}
