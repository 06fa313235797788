//! A legacy session with a modern server: the answer to `initialize`, and the id that carries what it said.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use crate::mcp::{LEGACY_VERSION, headers};
use crate::upstream::cleared::Cleared;
use crate::upstream::era::envelope::{LISTS, SERVER_INFO, object, own_client, without_tasks};
use crate::upstream::era::streams::result;
use crate::upstream::response::Response;
use crate::wire::json::{self, Members};

const PREFIX: &str = "tidegate-era-";
/// The most bytes of capabilities that an id carries. Of more, it keeps those that a server's questions depend on.
const MAX_CAPABILITIES: usize = 2048;
const MAX_CLIENT: usize = 256;
const VERSIONS: [&str; 4] = ["2024-11-05", "2025-03-26", "2025-06-18", LEGACY_VERSION];

pub struct Session {
    /// Random, so that no two sessions share it.
    pub number: u64,
    pub offers: Offers,
    /// The client's, as JSON text.
    pub capabilities: String,
    /// Its name and version, as JSON text.
    pub client: String,
}

/// Those of the server's capabilities that the translation depends on: a bit for each of [`LISTS`], and two more.
#[derive(Clone, Copy)]
pub struct Offers(u8);

/// A well-formed `initialize`.
pub struct Opening<'a> {
    id: &'a str,
    version: &'static str,
    capabilities: &'a str,
    client: Members<'a>,
}

/// Whether this is the id of a session that is translated here. One from a Tidegate further on has one more part.
pub fn is_translated_session(id: &str) -> bool {
    id.starts_with(PREFIX) && memchr::memchr_iter(b'.', id.as_bytes()).count() == 3
}

impl Session {
    pub fn from_id(id: &str) -> Option<Self> {
        let mut parts = id.strip_prefix(PREFIX)?.split('.');
        let number = u64::from_str_radix(parts.next()?, 16).ok()?;
        let offers = Offers(u8::from_str_radix(parts.next()?, 16).ok()?);
        let mut text = || String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(parts.next()?).ok()?).ok();
        Some(Self { number, offers, capabilities: text()?, client: text()? })
    }

    fn id(&self) -> String {
        let [capabilities, client] = [&self.capabilities, &self.client].map(|text| BASE64_URL_SAFE_NO_PAD.encode(text));
        format!("{PREFIX}{:x}.{:x}.{capabilities}.{client}", self.number, self.offers.0)
    }
}

impl Offers {
    const SUBSCRIPTIONS: usize = LISTS.len();
    const LOGGING: usize = LISTS.len() + 1;

    fn of(capabilities: &str) -> Self {
        let is_set = |path: &[&str]| json::at(capabilities, path) == Some("true");
        let lists = LISTS.iter().map(|(list, ..)| is_set(&[list, "listChanged"]));
        let bits = lists.chain([is_set(&["resources", "subscribe"]), json::at(capabilities, &["logging"]).is_some()]);
        Self(bits.enumerate().map(|(index, bit)| u8::from(bit) << index).sum())
    }

    /// The members of a subscription's filter for the lists whose changes the server announces.
    pub fn lists(self) -> impl Iterator<Item = &'static str> {
        LISTS.into_iter().enumerate().filter(move |(index, _)| self.has(*index)).map(|(_, (_, member, _))| member)
    }

    pub fn subscriptions(self) -> bool {
        self.has(Self::SUBSCRIPTIONS)
    }

    pub fn logging(self) -> bool {
        self.has(Self::LOGGING)
    }

    fn has(self, index: usize) -> bool {
        self.0 & (1 << index) != 0
    }
}

impl<'a> Opening<'a> {
    pub fn of(initialize: &'a Cleared) -> Option<Self> {
        let message = initialize.message()?;
        let params = Members::of(message.at(&["params"])?)?;
        let asked = params.string("protocolVersion")?;
        Some(Self {
            id: message.request_id()?,
            version: VERSIONS.into_iter().find(|known| *known == asked).unwrap_or(LEGACY_VERSION),
            capabilities: params.get("capabilities").filter(|text| text.starts_with('{'))?,
            client: Members::of(params.get("clientInfo")?)?,
        })
    }

    /// The response to it, made from the server's to `server/discover`.
    pub fn answer(&self, discovered: &str) -> Response {
        let found = json::at(discovered, &["result"]).and_then(Members::of).unwrap_or_default();
        let offered = without_tasks(found.get("capabilities").unwrap_or("{}"));
        let (version, nameless) = (json::quote(self.version), own_client());
        let server = found.get("_meta").and_then(|meta| json::at(meta, &[SERVER_INFO])).unwrap_or(&nameless);
        let members = [("protocolVersion", version.as_str()), ("capabilities", &offered), ("serverInfo", server)];
        let instructions = found.get("instructions").map(|text| ("instructions", text));
        let mut response = result(self.id, &object(members.into_iter().chain(instructions)));

        let client = object(["name", "version"].map(|key| (key, self.client.get(key).unwrap_or("\"\""))));
        let session = Session {
            number: fastrand::u64(..),
            offers: Offers::of(&offered),
            capabilities: carried(without_tasks(self.capabilities)),
            client: if client.len() <= MAX_CLIENT { client } else { nameless },
        };
        response.headers.extend(session.id().parse().map(|id| (headers::SESSION.clone(), id)));
        response
    }
}

fn carried(capabilities: String) -> String {
    if capabilities.len() <= MAX_CAPABILITIES {
        return capabilities;
    }
    let kept = ["elicitation", "sampling", "roots"].into_iter().filter_map(|key| {
        let value = json::at(&capabilities, &[key])?;
        Some((key, if value.len() <= MAX_CAPABILITIES / 4 { value } else { "{}" }))
    });
    object(kept)
}
