//! Where a path leads, judged from its text alone. Symbolic links are not seen.
//!
//! Servers differ on backslashes, percent signs and case, so a path is read in each way that one of them might.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

/// A longer string is not read step by step.
const MAX_PATH_BYTES: usize = 32_768;

/// One reading of a path, with `.`, `..` and repeated separators resolved.
#[derive(Debug, PartialEq)]
struct Reading {
    start: Start,
    parts: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Start {
    Root,
    /// `~`
    Home,
    /// The server's working folder.
    Here,
    /// Somewhere above `Home` or `Here`.
    Unknown,
}

impl Reading {
    fn of(text: &str) -> Self {
        let mut steps = text.split('/').peekable();
        let mut start = match steps.peek() {
            Some(&"") if !text.is_empty() => Start::Root,
            Some(first) if is_drive(first) => Start::Root,
            Some(&"~") => Start::Home,
            Some(first) if first.starts_with(['~', '$']) => Start::Unknown,
            _ => Start::Here,
        };
        if matches!(start, Start::Home | Start::Unknown) {
            steps.next();
        }
        let mut parts: Vec<String> = Vec::new();
        for step in steps {
            match step {
                "" | "." => {}
                ".." if parts.len() == 1 && is_drive(&parts[0]) => {}
                ".." if parts.pop().is_none() && start != Start::Root => start = Start::Unknown,
                ".." => {}
                _ => parts.push(step.to_owned()),
            }
        }
        Self { start, parts }
    }

    fn folded(&self) -> Self {
        Self { start: self.start, parts: self.parts.iter().map(|part| part.to_lowercase()).collect() }
    }
}

fn is_drive(step: &str) -> bool {
    matches!(step.as_bytes(), [letter, b':'] if letter.is_ascii_alphabetic())
}

/// The plainest reading comes first.
fn readings(text: &str) -> Vec<Reading> {
    let spellings = match text.split_at_checked(5).filter(|(scheme, _)| scheme.eq_ignore_ascii_case("file:")) {
        Some((_, rest)) => {
            let local = rest.strip_prefix("//localhost/").map_or(Cow::Borrowed(rest), |rest| format!("/{rest}").into());
            let bare = local.split(['?', '#']).next().unwrap_or_default();
            // In `file://host/path` some servers drop the host and others take it for a folder.
            let hostless = bare.strip_prefix("//").and_then(|rest| rest.get(rest.find('/')?..)).unwrap_or(bare);
            [hostless, bare, &local].map(decoded).to_vec()
        }
        None => vec![text.to_owned(), text.trim().to_owned(), decoded(text)],
    };
    let mut readings = Vec::new();
    for spelling in spellings {
        let slashed = spelling.replace('\\', "/");
        let first = slashed.split('/').find(|step| !step.is_empty()).unwrap_or_default();
        if is_drive(first) || spelling.starts_with("\\\\") {
            readings.push(Reading::of(&slashed).folded());
        } else {
            readings.extend([Reading::of(&spelling), Reading::of(&slashed)]);
        }
    }
    readings.dedup();
    readings
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// Whether `path` is one of the folders or inside one. An error where the text alone can't settle that.
pub fn is_inside(path: &str, folders: &[impl AsRef<str>]) -> Result<bool, String> {
    if path.len() > MAX_PATH_BYTES {
        return Err(format!("the path is longer than {MAX_PATH_BYTES} bytes"));
    }
    if path.is_empty() || decoded(path).contains('\0') {
        return Err("the string is not a path".into());
    }
    let paths = readings(path);
    let mut outside = Ok(false);
    for folder in folders.iter().filter_map(|folder| readings(folder.as_ref()).into_iter().next()) {
        let answers = || {
            let exact = paths.iter().map(|path| path.parts.starts_with(&folder.parts));
            exact.chain(paths.iter().map(|path| path.folded().parts.starts_with(&folder.folded().parts)))
        };
        if paths.iter().any(|path| path.start != folder.start || path.start == Start::Unknown) {
            let wanted =
                if folder.start == Start::Root { "an absolute path" } else { "a path that starts as the folder does" };
            outside = Err(format!("where the path leads depends on the server; give {wanted}"));
        } else if answers().all(|inside| inside) {
            return Ok(true);
        } else if answers().any(|inside| inside) {
            outside = Err("where the path leads depends on how case, `\\` and `%` are read; write it plainly".into());
        }
    }
    outside
}

/// Folders to keep every argument out of.
pub struct Folders(Vec<Reading>);

impl Folders {
    pub fn new(folders: &[impl AsRef<str>]) -> Self {
        Self(folders.iter().filter_map(|folder| Some(readings(folder.as_ref()).first()?.folded())).collect())
    }

    /// Whether any reading of the text is a path inside a folder. A path that does not start at the root counts if
    /// it starts with the folder's last names, as `../.ssh/id` does for `/home/a/.ssh`; a bare word does not.
    /// A folder that does not start at the root, such as `.ssh`, counts at any depth.
    pub fn may_hold(&self, text: &str) -> bool {
        let holds = |folder: &Reading, path: &Reading| match (folder.start, path.start) {
            (Start::Root, Start::Root) => path.parts.starts_with(&folder.parts),
            (Start::Root, _) => {
                let is_word = path.start == Start::Here && !text.contains(['/', '\\', '.']);
                !is_word && (0..folder.parts.len()).any(|skip| path.parts.starts_with(&folder.parts[skip..]))
            }
            _ => !folder.parts.is_empty() && path.parts.windows(folder.parts.len()).any(|run| run == folder.parts),
        };
        if text.len() > MAX_PATH_BYTES {
            // Servers resolve `./` and `x/..` before the system sees the length, so padding must hide nothing.
            let text = decoded(text).to_lowercase();
            let names = |last: &String| text.split(['/', '\\']).any(|step| step.trim() == last);
            return self.0.iter().any(|folder| folder.parts.last().is_none_or(names));
        }
        readings(text).iter().map(Reading::folded).any(|path| self.0.iter().any(|folder| holds(folder, &path)))
    }
}

/// A resource's URI as it was sent, and as a server might take it after decoding and resolving it.
pub(super) fn uri_spellings(uri: &str) -> Vec<String> {
    let mut spellings = vec![uri.to_owned()];
    for text in [uri.to_owned(), decoded(uri).replace('\\', "/")] {
        let Ok(mut url) = url::Url::parse(&text) else { continue };
        url.set_fragment(None);
        if url.scheme() == "file" {
            url.set_query(None);
        }
        if url.path().contains("//") && !url.cannot_be_a_base() {
            url.set_path(&format!("/{}", Reading::of(url.path()).parts.join("/")));
        }
        spellings.push(url.into());
    }
    spellings.dedup();
    spellings
}
