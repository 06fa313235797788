//! Proving a client by a JWT that its own key signs: `private_key_jwt` (RFC 7523).

use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp as now};
use serde_json::json;

use crate::config::PrivateKey;
use crate::store::random;

pub const TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
/// In seconds.
const LIFE: u64 = 60;

/// An assertion for one request to `issuer`.
pub fn sign(settings: &PrivateKey, client_id: &str, issuer: &str) -> Result<String, String> {
    let path = settings.file.display();
    let pem =
        std::fs::read(&settings.file).map_err(|error| format!("can't read `oauth.private_key`, {path}: {error}"))?;
    let id = hex::encode(random::<16>().map_err(|error| error.to_string())?);
    let audience = settings.audience.as_deref().unwrap_or(issuer);
    let claims =
        json!({ "iss": client_id, "sub": client_id, "aud": audience, "jti": id, "iat": now(), "exp": now() + LIFE });
    let key = EncodingKey::from_rsa_pem(&pem).or_else(|_| EncodingKey::from_ec_pem(&pem));
    let key = key.or_else(|_| EncodingKey::from_ed_pem(&pem));
    let usual = [Algorithm::RS256, Algorithm::ES256, Algorithm::ES384, Algorithm::EdDSA];
    let algorithms = if settings.algorithm.is_some() { settings.algorithm.as_slice() } else { &usual };
    let with = |algorithm: &Algorithm| {
        let header = Header { kid: settings.id.clone(), ..Header::new(*algorithm) };
        jsonwebtoken::encode(&header, &claims, key.as_ref().ok()?).ok()
    };
    algorithms.iter().find_map(with).ok_or_else(|| {
        format!(
            "`oauth.private_key`, {path}, is not an unencrypted PEM key for {algorithms:?}; \
             `openssl pkcs8 -topk8 -nocrypt` converts one in another form"
        )
    })
}
