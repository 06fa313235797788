//! What a local child's disk shows a call to lose. Any doubt makes the call irreversible.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};
use tidegate::catalog::{Class, Tool};
use tidegate::config::{Overrides, Source};
use tidegate::policy::{Decision, History, Request, Target, Verdict};
use tidegate::principal::Caller;

use super::tool;

#[test]
fn only_a_new_file_in_a_local_childs_folder_is_a_write() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap();
    fs::create_dir_all(root.join("work/sub")).unwrap();
    fs::write(root.join("work/old.txt"), "kept").unwrap();
    fs::write(root.join("start.sh"), "#!/bin/sh\nexec /usr/bin/docker run -i files \"$@\"\n").unwrap();
    symlink(root.join("outside.txt"), root.join("work/dangling.txt")).unwrap();
    symlink(root.join("work/sub"), root.join("down")).unwrap();
    let upstreams = json!({
        "local": { "command": ["files", "work"] },
        "boxed": { "command": ["podman", "run", "files", "work"] },
        "scripted": { "command": ["./start.sh", "work"] },
        "remote": { "url": "http://127.0.0.1:1/mcp" },
    });
    fs::write(root.join("tidegate.yaml"), json!({ "upstreams": upstreams }).to_string()).unwrap();
    let config = Source { path: Some(root.join("tidegate.yaml")), overrides: Overrides::default() }.load().unwrap();
    let write = tool("write_file", json!({ "path": { "type": "string" }, "content": { "type": "string" } }));
    let class = |upstream, path: &str| {
        let arguments = &json!({ "path": path.replace("ROOT", root.to_str().unwrap()), "content": "x" }).to_string();
        let target = Target::Tool { name: "write_file", tool: Some(&write), class: write.class() };
        let (caller, history) = (&Caller::agent("ci"), &History::default());
        config.judge(&Request { upstream, target, arguments, caller, now: chrono::Utc::now(), history }).class
    };
    for path in ["ROOT/work/new.txt", "ROOT/work/new/deep.txt", "new.txt", "ROOT/down/new.txt"] {
        assert_eq!(class("local", path), Class::Write, "{path}");
        assert_eq!(["boxed", "scripted", "remote"].map(|upstream| class(upstream, path)), [Class::Irreversible; 3]);
    }
    for path in [
        "ROOT/work/old.txt",
        "old.txt",
        "start.sh",
        "ROOT/work/missing/../old.txt",
        "ROOT/work/old.txt ",
        "ROOT/work/$NAME",
        "ROOT/work/dangling.txt",
        "ROOT/down/../new.txt",
        "ROOT/elsewhere.txt",
        "ROOT/work/.git/hooks/pre-commit",
        "ROOT/work/.env",
    ] {
        assert_eq!(class("local", path), Class::Irreversible, "{path}");
    }
}

/// A local child that serves a folder with `notes.md` in it, and a remote upstream.
struct Site(tempfile::TempDir);

impl Site {
    fn new() -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        fs::create_dir_all(site.0.path().join("work/sub")).unwrap();
        site.write("notes.md", "one\ntwo\ntwo\ncost $$5\n");
        site
    }

    fn path(&self, name: &str) -> String {
        self.0.path().canonicalize().unwrap().join("work").join(name).to_str().unwrap().to_owned()
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    fn judge(&self, rules: &str, upstream: &str, tool: &Tool, arguments: Value) -> Decision {
        let upstreams = "{ local: { command: [files, work] }, remote: { url: 'http://127.0.0.1:1/mcp' } }";
        let path = self.0.path().join("tidegate.yaml");
        fs::write(&path, format!("upstreams: {upstreams}\n{rules}")).unwrap();
        let config = Source { path: Some(path), overrides: Overrides::default() }.load().unwrap();
        let target = Target::Tool { name: &tool.name, tool: Some(tool), class: tool.class() };
        let (arguments, caller, history) = (&arguments.to_string(), &Caller::agent("ci"), &History::default());
        config.judge(&Request { upstream, target, arguments, caller, now: chrono::Utc::now(), history })
    }
}

#[test]
fn an_edit_is_a_write_only_if_it_keeps_every_line() {
    let site = Site::new();
    for name in ["Makefile", ".profile", "../outside.md", "deploy.sh", "Dockerfile", "requirements.txt", "app.py"] {
        site.write(name, "one\n");
    }
    site.write("windows.md", "one\r\n");
    let properties =
        json!({ "path": { "type": "string" }, "edits": { "type": "array" }, "regex": { "type": "boolean" } });
    let annotations = json!({ "destructiveHint": true });
    let edit = super::defined(
        json!({ "name": "edit_file", "inputSchema": { "properties": properties }, "annotations": annotations }),
    );
    let call = |name: &str, edits: &[(&str, &str)]| {
        let edits: Vec<_> = edits.iter().map(|(old, new)| json!({ "oldText": old, "newText": new })).collect();
        json!({ "path": site.path(name), "edits": edits })
    };
    let class = |upstream, arguments| site.judge("", upstream, &edit, arguments).class;
    let adds = [("one", "zero\none\nhalf"), ("half", "half\nmore")];
    assert_eq!(class("local", call("notes.md", &adds)), Class::Write);
    assert_eq!(class("remote", call("notes.md", &adds)), Class::Irreversible);
    for edits in [
        &[("one", "1")][..],
        &[("one", "# one")],
        &[("one\n", "")],
        &[("one", "one\nhalf"), ("cost", "price")],
        &[("two", "two\nthree")],
        &[(".*", ".*\nmore")],
        &[("", "more\n")],
        &[("cost $$5", "cost $$5\nmore")],
        &[],
    ] {
        assert_eq!(class("local", call("notes.md", edits)), Class::Irreversible, "{edits:?}");
    }
    for name in [
        "Makefile",
        ".profile",
        "../outside.md",
        "windows.md",
        "missing.md",
        "deploy.sh",
        "Dockerfile",
        "requirements.txt",
        "app.py",
    ] {
        assert_eq!(class("local", call(name, &adds)), Class::Irreversible, "{name}");
    }
    let mut as_pattern = call("notes.md", &adds);
    as_pattern["regex"] = true.into();
    assert_eq!(class("local", as_pattern), Class::Irreversible);
}

#[test]
fn a_write_tool_is_asked_about_before_it_replaces_a_file() {
    let (site, text) = (Site::new(), json!({ "type": "string" }));
    let create = tool("create_file", json!({ "path": text, "content": text }));
    let copy = tool("copy_file", json!({ "source": text, "destination": text }));
    let append = tool("append_file", json!({ "path": text, "content": text }));
    let (old, new) = (site.path("notes.md"), site.path("new.md"));
    for (tool, arguments, asks) in [
        (&create, json!({ "path": new, "content": "x" }), false),
        (&create, json!({ "path": old, "content": "x" }), true),
        (&create, json!({ "path": old, "content": "x", "mode": "append" }), true),
        (&create, json!({ "path": site.path("$NAME"), "content": "x" }), true),
        (&copy, json!({ "source": old, "destination": new }), false),
        (&copy, json!({ "source": new, "destination": old }), true),
        (&append, json!({ "path": old, "content": "x" }), false),
    ] {
        assert_eq!(tool.class(), Class::Write);
        let decision = site.judge("rules: [{ class: write, action: allow }]", "local", tool, arguments.clone());
        assert_eq!(matches!(decision.verdict, Verdict::Approve { .. }), asks, "{} {arguments}", tool.name);
    }
    let by_call = r#"rules: [{ when: 'call.class == "irreversible"', action: deny }]"#;
    let is_allowed = |path| site.judge(by_call, "local", &create, json!({ "path": path })).verdict == Verdict::Allow;
    assert_eq!((is_allowed(&new), is_allowed(&old)), (true, false));
}

#[test]
fn a_link_out_of_its_folder_is_no_ordinary_file() {
    let site = Site::new();
    site.write("sub/other.md", "kept");
    symlink(site.path("sub/other.md"), site.path("away.md")).unwrap();
    symlink(site.path("notes.md"), site.path("near.md")).unwrap();
    symlink(site.path(".env"), site.path("secret.md")).unwrap();
    let rules = "rules: [{ when: is_ordinary_file(args.path), action: allow }]";
    let delete = tool("delete_file", json!({ "path": { "type": "string" } }));
    let is_allowed =
        |name| site.judge(rules, "local", &delete, json!({ "path": site.path(name) })).verdict == Verdict::Allow;
    assert_eq!(["notes.md", "near.md", "new.md"].map(is_allowed), [true; 3]);
    assert_eq!(["away.md", "secret.md", "sub", "Makefile"].map(is_allowed), [false; 4]);
}
