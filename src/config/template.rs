//! `${NAME}` and `${NAME:-fallback}` in a config value.

use std::fmt;

use serde::Deserialize;

/// A value with its environment variables filled in. It never prints, since it often holds a credential.
#[derive(Clone, Default, PartialEq, Eq, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Template {
    value: String,
    /// The variable that was needed and not set. Commands that never use the value go on without it.
    missing: Option<String>,
    substituted: Vec<String>,
}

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
        Self::expand(&text, |name| std::env::var(name).ok())
    }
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
