//! What a `WWW-Authenticate: Bearer` header asks for.

use std::sync::LazyLock;

use http::{HeaderMap, header};
use regex::Regex;

/// A scheme, or a parameter with a quoted or bare value.
static PART: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"([^ \t,="]+)(?:[ \t]*=[ \t]*(?:"((?:[^"\\]|\\.)*)"|([^ \t,]*)))?"#).ok());

#[derive(Debug, Default, PartialEq)]
pub struct Challenge {
    pub resource_metadata: Option<String>,
    pub scopes: Vec<String>,
    pub insufficient_scope: bool,
}

impl Challenge {
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let part = PART.as_ref()?;
        let lines = headers.get_all(header::WWW_AUTHENTICATE).iter().filter_map(|line| line.to_str().ok());
        let mut parts = lines.flat_map(|line| part.captures_iter(line)).map(|found| {
            let value = found.get(2).or(found.get(3)).map(|value| value.as_str().replace('\\', ""));
            (found[1].to_ascii_lowercase(), value)
        });
        parts.find(|(name, value)| name == "bearer" && value.is_none())?;
        let mut challenge = Self::default();
        for (name, value) in parts.map_while(|(name, value)| Some((name, value?))) {
            match name.as_str() {
                "resource_metadata" => challenge.resource_metadata = Some(value),
                "scope" => challenge.scopes = value.split_whitespace().map(str::to_owned).collect(),
                "error" => challenge.insufficient_scope = value == "insufficient_scope",
                _ => {}
            }
        }
        Some(challenge)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Option<Challenge> {
        Challenge::of(&HeaderMap::from_iter([(header::WWW_AUTHENTICATE, line.parse().unwrap())]))
    }

    #[test]
    fn only_the_bearer_scheme_s_own_parameters_count() {
        let line = r#"Basic scope="no", bearer error_description="a \"b\", scope=c", Scope = "x y",
            error=insufficient_scope, resource_metadata="https://a.example/m?x=1", DPoP scope="no""#;
        let expected = Challenge {
            resource_metadata: Some("https://a.example/m?x=1".into()),
            scopes: vec!["x".into(), "y".into()],
            insufficient_scope: true,
        };
        assert_eq!(parse(&line.replace('\n', "")), Some(expected));
        assert_eq!(parse("Bearer"), Some(Challenge::default()));
        assert_eq!(parse(r#"Basic realm="Bearer""#), None);
    }
}
