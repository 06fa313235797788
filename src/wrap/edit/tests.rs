use serde_json::json;

use super::dialect::Dialect;
use super::*;

const TIDEGATE: &str = "/opt/bin/tidegate";

const JSON: &str = "servers.json";
const TOML: &str = "config.toml";

const VS_CODE: &str = r#"{
	// Asked for once
	"inputs": [{ "id": "token", "type": "promptString" }],
	"servers": {
		"my files": {
			"command": "npx", // from npm
			"args": ["-y", "server-filesystem", "${workspaceFolder}"],
			"envFile": ".env",
		},
		"tall": {
			"command": "uvx",
			"args": [
				"mcp-server-git", // pinned elsewhere
				"--repository"
			]
		},
		"bare": {
			"command": "server"
		},
		"github": {
			"type": "http",
			"url": "https://example.com/mcp", // hosted
			"headers": {
				// Read-only
				"Authorization": "Bearer ${input:token}"
			}
		},
		"old": {
			"type": "sse",
			"url": "https://example.com/sse?key=hunter2"
		}
	}
}
"#;

const CODEX: &str = r#"model = "o3" # fast

# Files
[mcp_servers.files]
command = "npx" # from npm
args = ["-y", 'server-filesystem']
startup_timeout_sec = 20

[mcp_servers.files.env]
DEBUG = "1"

[mcp_servers.tall]
command = "uvx"
args = [
  # The package
  "mcp-server-git",
]

[mcp_servers.figma]
# Hosted
url = "https://example.com/mcp"
http_headers = { X-Key = "hunter2" }
bearer_token_env_var = "FIGMA_TOKEN"
env_http_headers = { X-Org = "ORG" }

[profiles.quick]
model = "mini"
"#;

fn format(file: &str) -> Format {
    Format::of(Path::new(file), Path::new(file))
}

fn pass(text: &str, file: &str, direction: Direction) -> Pass {
    Pass::over(text, &format(file), direction, &Launch { program: TIDEGATE.into(), ..Launch::default() }).unwrap()
}

fn entries(text: &str, file: &str) -> Value {
    let mut found = json!({});
    let note = |_: &Dialect, name: &str, settings: Result<Value, String>| {
        found[name] = settings.unwrap();
        Vec::new()
    };
    format(file).rewrite(text, note).unwrap();
    found
}

#[test]
fn wrapping_is_idempotent_and_unwrapping_gives_back_every_byte() {
    for (sample, format) in [(VS_CODE, JSON), (CODEX, TOML)] {
        for original in [sample.to_owned(), format!("\u{feff}{}", sample.replace('\n', "\r\n"))] {
            let wrapped = pass(&original, format, Direction::Wrap);
            assert!(wrapped.servers.iter().all(|(_, verdict)| matches!(verdict, Verdict::Changed { .. })));
            assert_eq!(pass(&wrapped.text, format, Direction::Wrap).text, wrapped.text);
            assert_eq!(pass(&wrapped.text, format, Direction::Unwrap).text, original, "{}", wrapped.text);
        }
    }
}

#[test]
fn secrets_and_variables_stay_off_the_command_line() {
    let json = entries(&pass(VS_CODE, JSON, Direction::Wrap).text, JSON);
    let header = "Authorization=TIDEGATE_HEADER_AUTHORIZATION";
    let github = json!({
        "type": "stdio",
        "command": TIDEGATE,
        "args": ["run", "--name", "github", "--upstream", "https://example.com/mcp", "--header-env", header],
        "env": { "TIDEGATE_HEADER_AUTHORIZATION": "Bearer ${input:token}" },
    });
    assert_eq!(json["github"], github);
    assert_eq!(json["old"]["env"], json!({ "TIDEGATE_UPSTREAM_URL": "https://example.com/sse?key=hunter2" }));
    assert!(!json["old"]["args"].to_string().contains("hunter2"));
    assert_eq!(json["my files"]["args"][2], "my-files");

    let toml = entries(&pass(CODEX, TOML, Direction::Wrap).text, TOML);
    assert_eq!(toml["figma"]["env"], json!({ "TIDEGATE_HEADER_X_KEY": "hunter2" }));
    assert_eq!(toml["figma"]["env_vars"], json!(["FIGMA_TOKEN", "ORG"]));
    assert!(!toml["figma"]["args"].to_string().contains("hunter2"));
}

#[test]
fn comments_on_settings_that_go_are_kept() {
    let original = "[mcp_servers.a]\nurl = \"https://example.com\"\n# From the vault\nbearer_token_env_var = \"T\" # rotated\n\n\
                    [mcp_servers.a.http_headers]\n# Region\nX-Region = \"eu\"\n";
    let wrapped = pass(original, TOML, Direction::Wrap).text;
    assert!(["# From the vault", "# rotated", "# Region"].iter().all(|comment| wrapped.contains(comment)), "{wrapped}");
    let restored = pass(&wrapped, TOML, Direction::Unwrap).text;
    assert_eq!(entries(&restored, TOML), entries(original, TOML));
}

#[test]
fn inline_and_dotted_tables_are_wrapped() {
    for original in [
        "mcp_servers = { a = { command = \"x\" }, b = { url = \"https://example.com/?k=1\" } }\n",
        "[mcp_servers]\na.command = \"x\"\nb.url = \"https://example.com\"\nb.http_headers.X-A = \"1\"\n",
    ] {
        let wrapped = pass(original, TOML, Direction::Wrap).text;
        assert_eq!(entries(&wrapped, TOML)["a"]["args"], json!(["run", "--name", "a", "--", "x"]));
        let restored = pass(&wrapped, TOML, Direction::Unwrap).text;
        assert_eq!(entries(&restored, TOML), entries(original, TOML));
    }
}

#[test]
fn servers_of_each_project_are_found() {
    let config = json!({ "projects": { "/a": { "mcpServers": { "x": { "command": "x" } } } }, "big": 1e300 });
    let wrapped = pass(&config.to_string(), JSON, Direction::Wrap).text;
    assert_eq!(entries(&wrapped, JSON)["x"]["command"], TIDEGATE);
}

#[test]
fn no_two_servers_get_one_name_and_none_loses_its_own() {
    let long = "x".repeat(64);
    let (longer, numbered) = (format!("{long}y"), format!("{}-2", "x".repeat(62)));
    let expected = [
        ("a b", "a-b-3"),
        ("a-b", "a-b"),
        ("a-b-2", "a-b-2"),
        ("c-d", "c-d-2"),
        ("数据", "server"),
        ("文件", "server-2"),
        (&longer, &numbered),
        (&long, &long),
    ];
    let mut servers: Value = expected.iter().map(|(server, _)| (*server, json!({ "command": "x" }))).collect();
    servers["wrapped before"] = json!({ "command": TIDEGATE, "args": ["run", "--name", "c-d", "--", "x"] });
    let wrapped = pass(&json!({ "mcpServers": servers }).to_string(), JSON, Direction::Wrap);
    let entries = entries(&wrapped.text, JSON);
    for (server, name) in expected {
        assert_eq!(entries[server]["args"][2], name);
        let (_, verdict) = wrapped.servers.iter().find(|(known, _)| known == server).unwrap();
        assert_eq!(format!("{verdict:?}").contains(&format!("`{name}`")), server != name, "{verdict:?}");
    }
}

#[test]
fn empty_settings_beside_a_url_are_no_obstacle() {
    let original = r#"{"mcpServers":{"x":{"url":"https://example.com","args":[],"env":{},"headers":{"A":"1"}}}}"#;
    let wrapped = pass(original, JSON, Direction::Wrap).text;
    assert_eq!(entries(&wrapped, JSON)["x"]["env"], json!({ "TIDEGATE_HEADER_A": "1" }));
    let restored = entries(&pass(&wrapped, JSON, Direction::Unwrap).text, JSON);
    assert_eq!(restored["x"], json!({ "url": "https://example.com", "headers": { "A": "1" } }));
}

#[test]
fn no_secret_shows_in_a_diff_or_an_error() {
    let json = json!({ "primaryApiKey": "hush", "mcpServers": {
        "query": { "url": "https://example.com/mcp?k=hush-0001" },
        "path": { "url": "https://example.com/hush-0002-0123456789abcdef/mcp" },
        "flags": { "command": "x", "args": ["--api-key", "hush-0003", "-H", "Authorization: Bearer hush-0004"] },
        "env": { "command": "x", "env": { "A_SECRET": "/hush", "B": "${B:-hush-0005}", "C_TOKEN": "${SHOWN}" } },
        "mixed": { "command": "x", "env": { "D": "user:hush-0006@${HOST}", "E": "${HOME}/${SHOWN}/of/a/path" } },
        "oauth": { "url": "https://example.com", "oauth": { "clientSecret": "hush" } },
        "short": { "command": "x", "args": ["--pat", "hush1", "db://a:hush2@b"], "env": { "PIN": "hush3" } },
        "tiny": { "url": "https://example.com/?k=hush4&l=hush5", "headers": { "X-Id": "hush\"6" } },
        "header": { "url": "https://example.com", "headers": { "X-Key": "hush" } },
    }});
    let toml =
        "[mcp_servers.a]\nurl = 'https://example.com'\nbearer_token = 'hush'\n[mcp_servers.b]\ncommand = '${SHOWN}'\n";
    let (folder, launch) = (tempfile::tempdir().unwrap(), Launch { program: TIDEGATE.into(), ..Launch::default() });
    for (name, text) in [("a.json", json.to_string()), ("b.json", format!("{json:#}")), ("c.toml", toml.into())] {
        let file = folder.path().join(name);
        fs::write(&file, text).unwrap();
        for direction in [Direction::Wrap, Direction::Unwrap] {
            let rewrite = Rewrite::plan(&file, direction, &launch, folder.path()).unwrap();
            let diff = rewrite.diff();
            assert!(!diff.contains("hush") && diff.contains("\"--name\""), "{diff}");
            assert!(name == "b.json" || diff.contains("${SHOWN}"), "{diff}");
            assert!(name != "a.json" || diff.contains("/of/a/path"), "{diff}");
            rewrite.write().unwrap();
        }
    }
    let error = format(TOML).rewrite("a = 1\ntoken = 'hush' b\n", |_, _, _| Vec::new()).unwrap_err().to_string();
    assert!(error.ends_with("on line 2 column 16") && !error.contains("hush"), "{error}");
}

#[test]
fn what_cannot_be_wrapped_safely_is_left_alone_with_the_reason() {
    for (entry, reason) in [
        (r#"{"url":"https://example.com","oauth":{}}"#, "tidegate login"),
        (r#"{"url":"https://example.com","headersHelper":"x"}"#, "headersHelper"),
        (r#"{"httpUrl":"https://example.com","authProviderType":"google_credentials"}"#, "`authProviderType`"),
        (r#"{"httpUrl":"https://example.com","url":"https://example.org"}"#, "`httpUrl`"),
        (r#"{"transport":{"type":"sse","url":"https://example.com"},"oauth":{}}"#, "tidegate login"),
        (r#"{"type":"ws","url":"https://example.com"}"#, "`ws`"),
        (r#"{"url":"wss://example.com"}"#, "https://"),
        (r#"{"url":""}"#, "https://"),
        (r#"{"url":"https://example.com","env":{"A":"1"}}"#, "`env`"),
        (r#"{"url":"https://example.com","headers":{"a-b":"1","A-B":"2"}}"#, "twice"),
        (r#"{"command":"npx -y server"}"#, "whole command line"),
        (r#"{"command":"a","command":"b"}"#, "twice"),
        (r#"{"command":"a","args":[1]}"#, "list of quoted texts"),
        (r#"{"command":"a","url":"https://example.com"}"#, "both"),
        ("null", "not a set of settings"),
    ] {
        let original = format!(r#"{{"mcpServers":{{"x":{entry}}}}}"#);
        let wrapped = pass(&original, JSON, Direction::Wrap);
        assert_eq!(wrapped.text, original);
        assert!(matches!(&wrapped.servers[0].1, Verdict::LeftAlone(given) if given.contains(reason)), "{entry}");
    }
}

#[test]
fn no_config_is_written_that_could_not_be_read_again() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("mcp.json");
    fs::write(&path, "{}").unwrap();
    let write = |size: u64| {
        let (before, after) = ("{}".into(), " ".repeat(size as usize));
        let backups = Backups::of(&path, folder.path());
        Rewrite { path: path.clone(), servers: Vec::new(), before, after, backups, secrets: Vec::new() }
            .write()
            .map(drop)
    };
    assert!(write(MAX_CONFIG + 1).unwrap_err().to_string().contains("would grow past 64 MiB"));
    assert_eq!(read(&path).unwrap(), "{}");
    write(MAX_CONFIG).unwrap();
    assert_eq!(read(&path).unwrap().len() as u64, MAX_CONFIG);
}

#[test]
fn each_clients_entries_are_wrapped_in_its_own_spelling_and_come_back_without_a_backup() {
    let (url, headers) = ("https://example.com/mcp", json!({ "X-Key": "{env:KEY}" }));
    let run = |rest: &[&str]| json!([&["run", "--name", "a"], rest].concat());
    let remote = |transport: &[&str]| run(&[transport, &["--upstream", url]].concat());
    let (http, sse) = (remote(&["--transport", "http"]), remote(&["--transport", "sse"]));
    for (file, section, entry, wrapped) in [
        (".mcp.json", "", json!({ "command": "x" }), json!({ "command": TIDEGATE, "args": run(&["--", "x"]) })),
        (
            "settings.json",
            "mcpServers",
            json!({ "httpUrl": url, "trust": true }),
            json!({ "command": TIDEGATE, "args": http, "trust": true }),
        ),
        (
            "settings.json",
            "mcpServers",
            json!({ "type": "sse", "url": url }),
            json!({ "command": TIDEGATE, "args": sse }),
        ),
        (
            "mcp_config.json",
            "mcpServers",
            json!({ "serverUrl": url }),
            json!({ "command": TIDEGATE, "args": remote(&[]) }),
        ),
        (
            "settings.json",
            "context_servers",
            json!({ "command": "x", "args": [] }),
            json!({ "command": TIDEGATE, "args": run(&["--", "x"]) }),
        ),
        (
            "cline_mcp_settings.json",
            "mcpServers",
            json!({ "transport": { "type": "streamableHttp", "url": url }, "autoApprove": [] }),
            json!({ "transport": { "type": "stdio", "command": TIDEGATE, "args": http }, "autoApprove": [] }),
        ),
        (
            "mcp-config.json",
            "mcpServers",
            json!({ "type": "http", "url": url, "tools": ["*"] }),
            json!({ "type": "local", "command": TIDEGATE, "args": remote(&[]), "tools": ["*"] }),
        ),
        (
            "opencode.json",
            "mcp",
            json!({ "type": "local", "command": ["x", "-y"] }),
            json!({ "type": "local", "command": [TIDEGATE, "run", "--name", "a", "--", "x", "-y"] }),
        ),
        (
            "opencode.json",
            "mcp",
            json!({ "type": "remote", "url": url, "headers": headers }),
            json!({
                "type": "local",
                "command": [TIDEGATE, "run", "--name", "a", "--upstream", url, "--header-env", "X-Key=TIDEGATE_HEADER_X_KEY"],
                "environment": { "TIDEGATE_HEADER_X_KEY": "{env:KEY}" },
            }),
        ),
    ] {
        let config =
            |entry| if section.is_empty() { json!({ "a": entry }) } else { json!({ section: { "a": entry } }) };
        let after = |direction, text: &str| pass(text, file, direction).text;
        let text = after(Direction::Wrap, &format!("{:#}", config(&entry)));
        assert_eq!(text.parse::<Value>().unwrap(), config(&wrapped));
        assert_eq!(after(Direction::Wrap, &text), text);
        assert_eq!(after(Direction::Unwrap, &text).parse::<Value>().unwrap(), config(&entry));
    }
}

#[test]
fn settings_that_are_not_servers_are_no_failure_and_unknown_ones_are_not_guessed_at() {
    let verdicts = |file, text: &str| {
        let pass = pass(text, file, Direction::Wrap);
        assert_eq!(pass.text, text);
        pass.servers.into_iter().map(|(_, verdict)| format!("{verdict:?}")).collect::<String>()
    };
    assert_eq!(verdicts(TOML, "[mcp_servers.a]\nenabled = false\n"), "NoServer");
    assert_eq!(verdicts("opencode.json", r#"{"mcp":{"a":{"enabled":true}}}"#), "NoServer");
    assert_eq!(verdicts("settings.json", r#"{"mcp":{"allowed":["a"],"inputs":{}}}"#), "");
    assert_eq!(verdicts("package.json", r#"{"bugs":{"url":"https://example.com"}}"#), "");
    let helper = "[mcp_servers.a]\nurl = 'https://example.com'\nhttp_headers_helper = 'x'\n";
    assert!(verdicts(TOML, helper).contains("`http_headers_helper`"));
    assert!(verdicts("mcp.json", r#"{"servers":{"a":{"command":"x","sandboxEnabled":true}}}"#).contains("sandbox"));
}
