//! What the handlers of the MCP port's pages share.

use std::sync::Arc;

use axum::extract::State;
use http::{HeaderMap, StatusCode, header};
use serde::{Deserialize, Serialize};

use super::page::Problem;
use crate::auth::oauth::sign_in::{Backing, SignIns};
use crate::auth::oauth::{base_of, server};
use crate::auth::{Keys, Throttle};
use crate::mcp::headers::text_of;
use crate::pipeline::Pipeline;
use crate::server::http::Callers;

/// Where the issuer sends the browser back to.
pub const CALLBACK: &str = "/oauth/callback";

pub struct Site {
    pub pipeline: Arc<Pipeline>,
    pub callers: Arc<Callers>,
    pub keys: Keys,
    pub throttle: Arc<Throttle>,
    pub backing: Backing,
}

pub type Shared = State<Arc<Site>>;

/// What a sign-in at the issuer is for.
#[derive(Serialize, Deserialize)]
pub enum Purpose {
    /// To open this page under `/account`.
    Page(String),
    /// To give a code to the client that the person has allowed.
    Client(Box<server::Request>),
}

impl Site {
    /// The address of the MCP port's root, with no slash at its end.
    /// Without `public_url`, it is the host that the request names, which the edge has checked.
    pub fn base(&self, headers: &HeaderMap) -> String {
        let config = self.pipeline.router.config();
        config.file.public_url.as_ref().map(base_of).unwrap_or_else(|| {
            let scheme = if config.file.tls.is_some() { "https" } else { "http" };
            format!("{scheme}://{}", text_of(headers, &header::HOST).unwrap_or_default())
        })
    }

    pub fn sign_ins(&self) -> Result<Arc<SignIns>, Problem> {
        let off = || Problem(StatusCode::NOT_FOUND, "this gateway has no single sign-on; see `oauth.sign_in`".into());
        self.callers.sign_ins().ok_or_else(off)
    }
}
