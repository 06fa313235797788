//! The fixture's results. Clients build the same bytes to check what they get.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    /// One text block.
    #[default]
    Text,
    /// `structuredContent` with an item for each 100 bytes.
    Items,
}

/// A result's members up to the end of its tag, and the brackets that close it.
const FRAME_BYTES: usize = 82;

/// A response up to the end of its tag, which opens the first text block.
pub fn opening(id: impl Display, tag: &str) -> String {
    format!(
        r#"{{"jsonrpc":"2.0","id":{id},"result":{{"resultType":"complete","content":[{{"type":"text","text":"{tag}"#
    )
}

/// What follows the opening, for a result of about `bytes`.
pub fn rest(shape: Shape, bytes: usize) -> Bytes {
    static MADE: Mutex<BTreeMap<(Shape, usize), Bytes>> = Mutex::new(BTreeMap::new());
    let make = || match shape {
        Shape::Text => format!(r#"{}"}}]}}}}"#, prose(bytes.saturating_sub(FRAME_BYTES))),
        Shape::Items => format!(r#""}}],"structuredContent":{{"items":[{}],"next":"end"}}}}}}"#, items(bytes / 100)),
    };
    MADE.lock().entry((shape, bytes)).or_insert_with(|| make().into()).clone()
}

/// The inside of a JSON string, like a log or a source file: an escape every 30 bytes or so, and some non-ASCII.
pub fn prose(bytes: usize) -> String {
    const WORDS: &str = r#"the of and to in is that for request handler returned status payment customer invoice
        2027-01-02T09:44:23Z src/server/main.rs:142 https://example.com/docs?page=2 user_id=48213 let value = fn( )
        \"name\": \"pending\" \tINFO C:\\Users\\ada café → with from was"#;
    let words: Vec<_> = WORDS.split_ascii_whitespace().collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut text = String::with_capacity(bytes);
    loop {
        let (gap, word) = (if random.u8(..10) == 0 { "\\n" } else { " " }, words[random.usize(..words.len())]);
        if text.len() + gap.len() + word.len() > bytes {
            text.extend(std::iter::repeat_n('.', bytes - text.len()));
            return text;
        }
        text.extend([gap, word]);
    }
}

/// The inside of a JSON array, about 100 bytes for each item.
pub fn items(count: usize) -> String {
    let mut items = String::new();
    for n in 0..count {
        let comma = if n == 0 { "" } else { "," };
        let id = n + 10_000_000;
        _ = write!(
            items,
            r#"{comma}{{"id":{id},"title":"Invoice \"{id}\"","paid":true,"total":129.95,"labels":["eu","monthly"]}}"#
        );
    }
    items
}
