//! A legacy client's session with an upstream that each user connects.
//!
//! The session may begin before its user has connected, and outlive a connection. Its id therefore holds what the client
//! said in `initialize`, so that the gateway can say the same to the upstream under each connection.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use chrono::Utc;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::vault::Connection;
use crate::mcp::{self, Message};
use crate::store::{self, Store, args, row_id};
use crate::text;

const PREFIX: &str = "user.";
/// Larger capabilities are cut down to the standard ones, since the id travels in a header.
const MAX_CAPABILITIES: usize = 1024;
/// For one account. Past this the oldest is forgotten, and opened anew if its client comes back.
const MAX_LATE_SESSIONS: i64 = 100;
const VERSIONS: [&str; 4] = [mcp::LEGACY_VERSION, "2025-06-18", "2025-03-26", "2024-11-05"];

#[derive(Clone, Serialize, Deserialize)]
pub struct ClientSession {
    /// The id of the call that began it.
    pub began: String,
    pub version: String,
    capabilities: Value,
    client: [String; 2],
    /// The connection under which `initialize` reached the upstream, if it did.
    pub connection: Option<String>,
    /// The upstream's id for the session that it opened then.
    pub upstream: Option<String>,
}

/// A session that the gateway opened in the client's name.
#[derive(Clone, Serialize, Deserialize)]
pub struct LateSession {
    /// `None` if the upstream keeps no sessions.
    pub id: Option<String>,
    pub version: String,
}

impl ClientSession {
    pub fn begin(call_id: String, initialize: &Message) -> Self {
        let at = |path: &[&str]| initialize.at(path).and_then(|text| serde_json::from_str::<Value>(text).ok());
        let asked = at(&["params", "protocolVersion"]).unwrap_or_default();
        let version = VERSIONS.into_iter().find(|version| asked == *version).unwrap_or(mcp::LEGACY_VERSION);
        let mut capabilities = at(&["params", "capabilities"]).filter(Value::is_object).unwrap_or_else(|| json!({}));
        if capabilities.to_string().len() > MAX_CAPABILITIES {
            let small = |name: &str| capabilities.get(name).filter(|it| it.to_string().len() <= MAX_CAPABILITIES / 4);
            let standard = ["elicitation", "roots", "sampling", "tasks"].into_iter();
            capabilities = standard.filter_map(|name| Some((name, small(name)?.clone()))).collect();
        }
        let client = ["name", "version"].map(|key| {
            text::head(at(&["params", "clientInfo", key]).unwrap_or_default().as_str().unwrap_or_default(), 64)
                .to_owned()
        });
        Self { began: call_id, version: version.into(), capabilities, client, connection: None, upstream: None }
    }

    /// Reads an id whose signature has been checked.
    pub fn read(id: &str) -> Option<Self> {
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(id.strip_prefix(PREFIX)?).ok()?).ok()
    }

    /// The id to sign for the client. `upstream` goes into it only when the session begins, so the id never changes.
    pub fn id(&self, upstream: &str) -> String {
        let mut session = self.clone();
        if session.connection.is_some() {
            session.upstream.get_or_insert_with(|| upstream.to_owned());
        }
        PREFIX.to_owned() + &BASE64_URL_SAFE_NO_PAD.encode(json!(session).to_string())
    }

    pub fn opens_urls(&self) -> bool {
        self.capabilities["elicitation"]["url"].is_object()
    }

    /// The `params` of an `initialize` like the client's, as JSON text.
    pub fn params(&self) -> String {
        let client = json!({ "name": self.client[0], "version": self.client[1] });
        json!({ "protocolVersion": self.version, "capabilities": self.capabilities, "clientInfo": client }).to_string()
    }

    /// Names this session's [`LateSession`] under one connection.
    pub fn late_id(&self, connection: &Connection) -> String {
        row_id(&[self.began.as_bytes(), connection.account.id.as_bytes(), connection.id.as_bytes()])
    }
}

impl LateSession {
    pub async fn find(store: &Store, late_id: &str) -> store::Result<Option<Self>> {
        let row = store.read_one("SELECT body FROM late_sessions WHERE id = $1", args![late_id]).await?;
        row.map(|mut row| row.json()).transpose()
    }

    /// Gives the session that all replicas use, which is another if they raced.
    pub async fn keep(&self, store: &Store, late_id: &str, connection: &Connection) -> store::Result<Self> {
        let (account, body, mut tx) = (&connection.account.id, store::json(self)?, store.write().await?);
        let sql = "INSERT INTO late_sessions VALUES ($1, $2, $3, $4) \
                   ON CONFLICT (id) DO UPDATE SET account = $2 RETURNING body";
        let kept = tx.row(sql, args![late_id, *account, body, Utc::now()]).await?.json()?;
        let sql = "DELETE FROM late_sessions WHERE account = $1 AND id NOT IN \
                   (SELECT id FROM late_sessions WHERE account = $1 ORDER BY opened DESC LIMIT $2)";
        tx.run(sql, args![*account, MAX_LATE_SESSIONS]).await?;
        tx.commit().await.map(|()| kept)
    }
}
