//! A client's values as the gateway's config spells them: its variables as `${NAME}`, and its secrets as new ones.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::secrets;
use crate::config::{Template, UpstreamFile};
use crate::redact;
use crate::wrap::clients::Client;

/// `${NAME}` and `${NAME:-fallback}`; `${env:NAME}` and `${input:id}`; `{env:NAME}` and `{file:path}`.
static REFERENCE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"\$\{([A-Za-z_][A-Za-z0-9_]*|/)(?::-([^}]*))?\}|\$?\{(?:env|input|file):([^}]+)\}").ok()
});

/// The variables that imported upstreams need, each with its value if the client's config held it.
#[derive(Default)]
pub struct Variables(pub BTreeMap<String, Option<String>>);

/// Where a value was found.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub server: &'a str,
    /// The folder of the project that the config belongs to.
    pub project: Option<&'a Path>,
    pub client: &'a Client,
    /// For a word of a command line, the variables that the entry gives its program.
    pub program_env: Option<&'a [(&'a str, &'a str)]>,
}

impl Variables {
    /// A word of a command line, given the one before it.
    pub(super) fn argument(&mut self, place: Place<'_>, previous: &str, word: &str) -> String {
        let flag = Some(previous).filter(|flag| flag.starts_with('-') && !flag.contains('=')).unwrap_or_default();
        let file = UpstreamFile { command: [flag, word].map(Template::literal).into(), ..UpstreamFile::default() };
        let value = word.split_once('=').map_or(word, |(_, value)| value);
        // A package's or an image's name may have digits too, but has short words between its marks.
        let is_random = secrets::is_like_token(value) && value.split(['/', '.', '-']).any(secrets::is_like_token);
        let is_secret =
            holds_secret(&file, word) || is_random || word.contains("://") && secrets::has_token_in_path(word);
        let is_name = |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        // The word after a secret's flag is all secret, even if it has an `=`.
        let is_flags_value = redact::is_secret_setting(flag);
        let label = word.split_once('=').map(|(name, _)| name).filter(|name| is_name(name) && !is_flags_value);
        let label = label.unwrap_or(flag);
        self.translate(place, if label.is_empty() { "argument" } else { label }, word, is_secret)
    }

    /// The value of a header or of a program's variable.
    pub(super) fn setting(&mut self, place: Place<'_>, name: &str, value: &str) -> String {
        let (scheme, rest) = value.strip_prefix("Bearer ").map_or(("", value), |rest| ("Bearer ", rest));
        let bare =
            rest.strip_prefix('$').filter(|name| place.client.takes_bare_variables && variable_name(name) == *name);
        if let Some(variable) = bare.filter(|name| name.starts_with(char::is_alphabetic)) {
            return format!("{scheme}{}", self.inherited(variable));
        }
        let file = UpstreamFile { env: [(name.into(), Template::literal(value))].into(), ..UpstreamFile::default() };
        self.translate(place, name, value, holds_secret(&file, value) || secrets::is_like_token(value))
    }

    pub(super) fn url(&mut self, place: Place<'_>, url: &str) -> String {
        let file = UpstreamFile { url: Some(Template::literal(url)), ..UpstreamFile::default() };
        self.translate(place, "url", url, holds_secret(&file, url) || secrets::has_token_in_path(url))
    }

    pub(super) fn folder(&mut self, place: Place<'_>, folder: &str) -> Result<PathBuf, String> {
        let folder = Self::default().translate(place, "", folder, false);
        if folder.contains("${") { Err("its `cwd` has a variable".into()) } else { Ok(folder.into()) }
    }

    /// A reference to a variable that the client took from its own environment.
    pub(super) fn inherited(&mut self, name: &str) -> String {
        self.0.entry(name.into()).or_default();
        format!("${{{name}}}")
    }

    fn translate(&mut self, place: Place<'_>, label: &str, value: &str, is_secret: bool) -> String {
        let references = REFERENCE.iter().filter(|_| place.client.variable_start.is_some());
        let (mut translated, mut end) = (String::new(), 0);
        for found in references.flat_map(|reference| reference.captures_iter(value)) {
            let range = found.get_match().range();
            translated += &self.literal(place, label, value.get(end..range.start).unwrap_or_default(), is_secret);
            translated += &self.reference(place, &found, is_secret);
            end = range.end;
        }
        translated + &self.literal(place, label, value.get(end..).unwrap_or_default(), is_secret)
    }

    fn reference(&mut self, place: Place<'_>, found: &Captures<'_>, is_secret: bool) -> String {
        let name = [1, 3].into_iter().find_map(|group| found.get(group)).map_or("", |name| name.as_str());
        let known = match name {
            "workspaceFolder" | "workspaceRoot" | "CLAUDE_PLUGIN_ROOT" | "CLAUDE_PROJECT_DIR" => {
                place.project.map(Path::to_owned)
            }
            "workspaceFolderBasename" => place.project.and_then(Path::file_name).map(Into::into),
            "pathSeparator" | "/" => Some(std::path::MAIN_SEPARATOR_STR.into()),
            "userHome" => dirs::home_dir(),
            _ => None,
        };
        if let Some(path) = known {
            return path.to_string_lossy().replace("${", "$${");
        }
        // A shell has variables of its own, and mcp-remote fills in those that its entry sets.
        let is_programs_own = |env: &[(&str, &str)]| {
            name.contains(char::is_lowercase) || env.iter().any(|(own, value)| *own == name && !value.contains(name))
        };
        if found.get(1).is_some() && place.program_env.is_some_and(is_programs_own) {
            return format!("${}", found.get_match().as_str());
        }
        let is_variable = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let name = if is_variable { name.to_owned() } else { variable_name(name) };
        match found.get(2).map(|fallback| fallback.as_str()) {
            Some(fallback) if is_secret && !fallback.is_empty() => {
                self.0.insert(name.clone(), Some(fallback.into()));
                format!("${{{name}}}")
            }
            Some(fallback) => format!("${{{name}:-{fallback}}}"),
            None => self.inherited(&name),
        }
    }

    fn literal(&mut self, place: Place<'_>, label: &str, text: &str, is_secret: bool) -> String {
        let prefixes = ["Bearer ", "Basic ", &format!("{label}=")];
        let secret = prefixes.iter().find_map(|prefix| text.strip_prefix(prefix)).unwrap_or(text);
        if !is_secret || secret.is_empty() {
            return text.replace("${", "$${");
        }
        let (server, label) = (variable_name(place.server), variable_name(label));
        let base = if label.starts_with(&format!("{server}_")) { label } else { format!("{server}_{label}") };
        let base = if base.starts_with(|c: char| c.is_ascii_alphabetic()) { base } else { format!("MCP_{base}") };
        let (mut name, mut number) = (base.clone(), 1);
        while self.0.entry(name.clone()).or_insert_with(|| Some(secret.into())).as_deref() != Some(secret) {
            number += 1;
            name = format!("{base}_{number}");
        }
        format!("{}${{{name}}}", text.strip_suffix(secret).unwrap_or_default())
    }
}

/// `file` has `value` as its only setting.
fn holds_secret(file: &UpstreamFile, value: &str) -> bool {
    let has_variables = REFERENCE.iter().any(|reference| reference.is_match(value));
    file.credentials().iter().any(|secret| !secrets::is_reference(secret))
        || !has_variables && redact::has_secret(value)
}

fn variable_name(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_ascii_uppercase()
}
