//! A client's values as the gateway's config spells them: its variables as `${NAME}`, and its secrets as new ones.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::secrets;
use crate::config::{Template, UpstreamFile};
use crate::redact;
use crate::wrap::clients::Syntax;

/// `${NAME}`, `${NAME:-fallback}`, `${env:NAME}`, `${input:id}`, `{env:NAME}`, `{file:path}`, or a lone `$NAME`.
static REFERENCE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"\$\{(?:env:|input:)?([^}]+?)(?::-([^}]*))?\}|\{(?:env|file):([^}]+)\}|(?:^|\B)\$([A-Z][A-Z0-9_]+)$")
        .ok()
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
    pub syntax: Syntax,
    /// For a word of a command line, the variables that the entry gives its program.
    pub program_env: Option<&'a [(&'a str, &'a str)]>,
}

impl Variables {
    /// A word of a command line, given the one before it.
    pub(super) fn argument(&mut self, place: Place<'_>, previous: &str, word: &str) -> String {
        let flag = Some(previous).filter(|flag| flag.starts_with('-') && !flag.contains('=')).unwrap_or_default();
        let file = UpstreamFile { command: [flag, word].map(Template::literal).into(), ..UpstreamFile::default() };
        let is_secret = holds_secret(&file, word) || word.contains("://") && secrets::has_token_in_path(word);
        let is_name = |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        // The word after a secret's flag is all secret, even if it has an `=`.
        let is_flags_value = redact::is_secret_setting(flag);
        let label = word.split_once('=').map(|(name, _)| name).filter(|name| is_name(name) && !is_flags_value);
        let label = label.unwrap_or(flag);
        self.translate(place, if label.is_empty() { "argument" } else { label }, word, is_secret)
    }

    /// The value of a header or of a program's variable.
    pub(super) fn setting(&mut self, place: Place<'_>, name: &str, value: &str) -> String {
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
        // Codex, the one client with TOML, fills in no variables.
        let references = REFERENCE.iter().filter(|_| place.syntax == Syntax::Json);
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
        let name = [1, 3, 4].into_iter().find_map(|group| found.get(group)).map_or("", |name| name.as_str());
        // The program fills these in itself, as a shell and mcp-remote do.
        if place.program_env.is_some_and(|env| found.get(4).is_some() || env.iter().any(|(own, _)| *own == name)) {
            return found.get_match().as_str().replace("${", "$${");
        }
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
        let base = if label.starts_with(&server) { label } else { format!("{server}_{label}") };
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
    let is_only_reference = |text: &str| {
        secrets::is_reference(text)
            || REFERENCE
                .iter()
                .filter_map(|it| it.find(text))
                .any(|found| found.as_str() == text && !text.contains('{'))
    };
    let has_variables = REFERENCE.iter().any(|reference| reference.is_match(value));
    file.credentials().iter().any(|secret| !is_only_reference(secret)) || !has_variables && redact::has_secret(value)
}

fn variable_name(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_ascii_uppercase()
}
