//! `${NAME}` and `${NAME:-fallback}` in a config value, and `${caller.owner}` and the like in a header.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Deserializer};

/// A value with its environment variables filled in. It never prints, since it often holds a credential.
#[derive(Clone, Default, PartialEq, Eq, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Template {
    /// What follows the last of `holes`.
    value: String,
    holes: Vec<Hole>,
    /// The variable that was needed and not set. Commands that never use the value go on without it.
    missing: Option<String>,
    substituted: Vec<String>,
}

#[derive(Clone, PartialEq, Eq)]
struct Hole {
    before: String,
    fact: Fact,
    fallback: String,
}

/// What `${caller.NAME}` stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fact {
    Key,
    Owner,
    Groups,
    Plan,
    Scopes,
    PersonalToken,
}

const FACTS: [(&str, Fact); 6] = [
    ("key", Fact::Key),
    ("owner", Fact::Owner),
    ("groups", Fact::Groups),
    ("plan", Fact::Plan),
    ("scopes", Fact::Scopes),
    ("personal_token", Fact::PersonalToken),
];

impl Template {
    /// A value that is taken as it stands, such as one that a shell has already expanded.
    pub fn literal(value: impl Into<String>) -> Self {
        Self { value: value.into(), ..Self::default() }
    }

    pub fn as_str(&self) -> &str {
        &self.value
    }

    pub fn missing(&self) -> Option<&str> {
        self.missing.as_deref()
    }

    /// The parts that came from the environment.
    pub fn substituted(&self) -> &[String] {
        &self.substituted
    }

    pub(super) fn facts(&self) -> impl Iterator<Item = Fact> {
        self.holes.iter().map(|hole| hole.fact)
    }

    pub(super) fn is_per_caller(&self) -> bool {
        !self.holes.is_empty()
    }

    /// The value for one caller. What `text_of` gives is not read again.
    pub fn fill(&self, text_of: impl Fn(Fact) -> String) -> String {
        let mut filled = String::new();
        for hole in &self.holes {
            let text = text_of(hole.fact);
            filled.extend([hole.before.as_str(), if text.is_empty() { &hole.fallback } else { &text }]);
        }
        filled + &self.value
    }

    fn expand(mut rest: &str, lookup: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let mut template = Self::default();
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                template.value.extend([before, "${"]);
                rest = after;
                continue;
            }
            let (inside, after) =
                after.split_once('}').ok_or("`${` is never closed; write ${NAME}, or $${ for itself")?;
            let (name, fallback) = inside.split_once(":-").map_or((inside, None), |(name, text)| (name, Some(text)));
            if let Some(name) = name.strip_prefix("caller.") {
                let (_, fact) = FACTS.into_iter().find(|(known, _)| *known == name).ok_or_else(|| {
                    format!("a caller has no `{name}`; use one of {}", FACTS.map(|(known, _)| known).join(", "))
                })?;
                let before = std::mem::take(&mut template.value) + before;
                template.holes.push(Hole { before, fact, fallback: fallback.unwrap_or_default().to_owned() });
                rest = after;
                continue;
            }
            if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                return Err(format!("`${{{inside}}}` names no variable; write ${{NAME}} or ${{NAME:-fallback}}"));
            }
            template.value.push_str(before);
            match (lookup(name).filter(|value| !value.is_empty()), fallback) {
                (Some(value), _) => {
                    template.value.push_str(&value);
                    template.substituted.push(value);
                }
                (None, Some(fallback)) => template.value.push_str(fallback),
                (None, None) => _ = template.missing.get_or_insert_with(|| name.to_owned()),
            }
            rest = after;
        }
        template.value.push_str(rest);
        Ok(template)
    }
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let template = Self::expand(&text, from_environment)?;
        if template.is_per_caller() {
            return Err("`${caller.…}` works only in an upstream's `headers` and `env`".into());
        }
        Ok(template)
    }
}

/// Reads values that may name facts about the caller.
pub(super) fn per_caller<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, Template>, D::Error> {
    #[derive(Deserialize)]
    #[serde(try_from = "String")]
    struct Value(Template);

    impl TryFrom<String> for Value {
        type Error = String;

        fn try_from(text: String) -> Result<Self, String> {
            Template::expand(&text, from_environment).map(Self)
        }
    }

    let values = BTreeMap::<String, Value>::deserialize(deserializer)?;
    Ok(values.into_iter().map(|(name, value)| (name, value.0)).collect())
}

fn from_environment(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

impl fmt::Debug for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Template(…)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_fallbacks_and_escapes() {
        let expand = |text| Template::expand(text, |name| (name == "A").then(|| "${B}".to_owned()));
        assert_eq!(expand("x ${A} ${B:-y} $${A} $A").unwrap().as_str(), "x ${B} y ${A} $A");
        assert_eq!(expand("${A}${B}").unwrap().missing(), Some("B"));
        assert!(expand("${A").is_err() && expand("${env:A}").is_err());
    }
}
