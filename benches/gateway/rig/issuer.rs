//! An OAuth issuer's signing key, published on loopback, and a token that it signed.

use std::time::UNIX_EPOCH;

use anyhow::Result;
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use serde_json::{Value, json};

use super::fixture::listen;
use super::free_address;

/// Gives the gateway's `oauth` settings, and a token that they accept for an hour.
pub fn spawn_issuer() -> Result<(Value, String)> {
    let (pair, address) = (Ed25519KeyPair::generate()?, free_address()?);
    let key =
        json!({"kty": "OKP", "crv": "Ed25519", "alg": "EdDSA", "kid": "1", "x": BASE64.encode(pair.public_key())});
    let keys = axum::Json(json!({"keys": [key]}));
    tokio::spawn(axum::serve(listen(address)?, axum::Router::new().fallback(keys)).into_future());

    let issuer = format!("http://{address}");
    let claims = json!({"iss": issuer, "aud": "bench", "sub": "bench", "exp": UNIX_EPOCH.elapsed()?.as_secs() + 3600});
    let signed = [json!({"alg": "EdDSA", "kid": "1"}), claims].map(|part| BASE64.encode(part.to_string())).join(".");
    let token = format!("{signed}.{}", BASE64.encode(pair.sign(signed.as_bytes())));
    Ok((json!({"issuer": issuer, "jwks_url": format!("{issuer}/keys"), "audience": "bench"}), token))
}
