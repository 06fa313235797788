use super::*;

const CREDENTIAL: &str = "s3cr3t/value\"0123456789";

fn masker() -> Masker {
    Masker::new([format!("Bearer {CREDENTIAL}"), "short-one".into(), "tiny".into()], false, &[])
}

fn github() -> String {
    format!("ghp_{}", "a1".repeat(18))
}

#[test]
fn clean_arguments_are_borrowed() {
    let json =
        r#"{"page_token":"abc","max_tokens":5,"key":"task-0123456789012345678901","nextPageToken":"x","auth":true}"#;
    assert_eq!(masker().arguments(json), Masked { json: Cow::Borrowed(json), changed: false });
}

#[test]
fn secret_like_fields_are_masked_whatever_they_hold() {
    let escaped = [r"p\u0061ssword2", r"password\u00e9", r"password\u5bc6\u7801", r"token\n"];
    for name in ["password", "DB_PASSWORD", "apiKey", "X-Api-Key", "token", "refresh_token"].into_iter().chain(escaped)
    {
        for value in [r#""hunter2""#, "1234", r#"{"a":[1,{"b":2}]}"#] {
            let json = format!(r#"{{"a": [{{"{name}" : {value}, "n":1.0}}]}}"#);
            assert_eq!(masker().arguments(&json).json, json.replace(value, "\"[REDACTED]\""));
        }
    }
}

#[test]
fn every_shape_is_found_in_text_and_in_json() {
    let x = |count| "Ab1".repeat(40).get(..count).unwrap().to_owned();
    for (before, secret, after) in [
        ("", github(), ""),
        ("", format!("tg_{}", "0f".repeat(24)), ""),
        ("", format!("sk-proj-{}", x(40)), ""),
        ("", format!("sk_live_{}", x(24)), ""),
        ("", format!("xoxb-12-{}", x(24)), ""),
        ("", format!("AKIA{}", "Z7".repeat(8)), ""),
        ("", format!("eyJ{0}.eyJ{0}.{0}", x(12)), ""),
        ("Bearer ", format!("{0}/{0}", x(12)), ""),
        ("postgres://app:", x(7), "@db/main"),
        ("", format!("-----BEGIN RSA {0}-----\n{1}\n-----END RSA {0}-----", "PRIVATE KEY", x(64)), ""),
    ] {
        let text = format!("see\n{before}{secret}{after} now");
        let masked = text.replace(&secret, MASK);
        assert_eq!(masker().text(&text), masked);
        let json = crate::wire::json::quote(&text).replace('/', "\\/");
        assert_eq!(serde_json::from_str::<String>(&masker().arguments(&json).json).unwrap(), masked);
        assert!(has_secret(&text) && has_secret(&json), "{text}");
    }
    assert_eq!(masker().text(&format!(r"a\n{}", github())), r"a\n[REDACTED]");
    assert!(!has_secret("https://example.com:8080/a@b risk-assessment-of-the-whole-thing"));
}

#[test]
fn no_escape_hides_a_secret() {
    for secret in [CREDENTIAL.to_owned(), github()] {
        for hidden in 0..secret.len() {
            let spell = |(at, c): (usize, char)| {
                if at == hidden || c == '"' { format!("\\u{:04X}", c as u32) } else { c.to_string() }
            };
            let json = format!("[\"{}\"]", secret.char_indices().map(spell).collect::<String>());
            assert_eq!(masker().arguments(&json).json, r#"["[REDACTED]"]"#);
            assert!(Masker::new([CREDENTIAL], true, &[]).suspects(json.as_bytes()), "{json}");
        }
    }
}

#[test]
fn results_lose_only_long_credentials_unless_asked() {
    let text = format!("{CREDENTIAL} short-one tiny {}", github());
    let (masked, count) = masker().mask(text.as_bytes(), Scope::Result).unwrap();
    assert_eq!((escape::lossy(masked), count), (text.replace(CREDENTIAL, MASK), 1));
    assert_eq!(masker().text(&text), "[REDACTED] [REDACTED] tiny [REDACTED]");
}

#[test]
fn chunk_borders_hide_nothing() {
    let masker = Masker::new([CREDENTIAL], true, &[Pattern::try_from(r"\bEMP-\d{4}\b".to_owned()).unwrap()]);
    let text = format!("{CREDENTIAL} é {} xEMP-1234 EMP-1234 ", github()).repeat(2000);
    let whole = masker.mask(text.as_bytes(), Scope::Result).unwrap();
    assert_eq!(whole.1, 6000);
    for size in [7, 4099, 70_001] {
        let (mut masking, mut out) = (Masking::new(&masker, Scope::Result), Vec::new());
        text.as_bytes().chunks(size).for_each(|chunk| masking.push(chunk, &mut out));
        let count = masking.finish(&mut out);
        assert!((out, count) == whole, "{size}");
    }
}

#[test]
fn a_watch_sees_a_credential_on_any_border() {
    let masker = masker();
    let text = format!("{0}{CREDENTIAL}{0}", ".".repeat(5000));
    for size in (1..9).chain(2490..2520).chain(4990..5040) {
        let mut watch = Watch::new(&masker);
        text.as_bytes().chunks(size).for_each(|chunk| watch.push(chunk));
        assert!(!watch.clears(&masker), "{size}");
    }
    assert!(Watch::new(&masker).clears(&masker) && !Watch::new(&masker).clears(&Masker::default()));
}

#[test]
fn useless_patterns_are_refused() {
    assert!(Pattern::try_from("a*".to_owned()).unwrap_err().contains("matches empty text"));
    assert!(Pattern::try_from("(".to_owned()).unwrap_err().contains("not a regular expression"));
}

#[test]
fn held_secrets_count_until_two_refreshes_later() {
    let (masker, token) = (Masker::default(), |n| format!("access-token-number-{n}"));
    assert!(masker.is_idle());
    for n in [1, 2, 3, 3] {
        masker.clone().hold("https://a.example", &[token(n)]);
    }
    assert_eq!([1, 2, 3].map(|n| masker.suspects(token(n).as_bytes())), [false, true, true]);
}
