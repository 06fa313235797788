use serde_json::{Value, json};

use super::{Places, Scope};

fn scope(tool: &str, approved: &Value) -> Option<Scope> {
    Scope::propose(tool, "", &approved.to_string(), &approved.to_string(), &Places::default())
}

/// Each change is laid over the approved arguments.
#[track_caller]
fn check(tool: &str, approved: Value, covered: &[Value], asked: &[Value]) {
    let stored = serde_json::to_string(&scope(tool, &approved).unwrap()).unwrap();
    let scope: Scope = serde_json::from_str(&stored).unwrap();
    assert!(scope.covers(&approved.to_string()));
    for (changes, expected) in [(covered, true), (asked, false)] {
        for change in changes {
            let mut later = approved.clone();
            later.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
            assert_eq!(scope.covers(&later.to_string()), expected, "{tool} {later} under {:?}", scope.words());
        }
    }
}

#[test]
fn a_write_covers_ordinary_files_directly_in_its_folder() {
    let elsewhere = "/p/src/a.py /p/docs/sub/a.md /p/docs/../a.md /p/docs/.. /p/docs/ /p/docs2/a.md /p/docs/.env \
        /p/docs/prod.env /p/docs/id_rsa /p/docs/key.pem /p/docs/* /p/docs/[.]env /p/docs/%2eenv /p/docs/..\\a a.md";
    let mut asked: Vec<_> = elsewhere.split(' ').map(|path| json!({ "path": path })).collect();
    asked.extend([json!({ "content": " \n" }), json!({ "mode": 511 }), json!({ "path": ["/p/docs/a.md"] })]);
    let covered = [json!({ "path": "/p/docs/b c.md", "content": "other" })];
    check("write_file", json!({ "path": "/p/docs/a.md", "content": "x" }), &covered, &asked);
    check(
        "edit_file",
        json!({ "path": "C:\\p\\a.md", "edits": [{ "oldText": "a", "newText": "b" }] }),
        &[json!({ "path": "C:\\p\\b.md", "edits": [{ "oldText": "c", "newText": "d" }] })],
        &[
            json!({ "edits": [{ "oldText": "all", "newText": "" }] }),
            json!({ "edits": [{ "path": "C:\\q\\a.md" }] }),
            json!({ "path": "C:\\p\\b.md:stream" }),
        ],
    );
    check(
        "git_add",
        json!({ "repo_path": "/p", "files": ["a.py", "b.py"] }),
        &[json!({ "files": ["c.py"] })],
        &[json!({ "files": ["."] }), json!({ "files": ["a.py", ".env"] }), json!({ "repo_path": "/q" })],
    );
    check("delete_directory", json!({ "path": "/p/build" }), &[], &[json!({ "path": "/p/src" })]);
}

#[test]
fn sql_covers_the_same_changes_to_the_same_tables_while_bounded() {
    let queries = |texts: &[&str]| texts.iter().map(|query| json!({ "query": query })).collect::<Vec<_>>();
    let asked = [
        "DELETE FROM app.a",
        "DELETE FROM app.a WHERE 1 = 1",
        "DELETE FROM b WHERE id = 1",
        "DELETE FROM prod.a WHERE id = 1",
        "UPDATE app.a SET x = 1 WHERE id = 1",
        "DELETE FROM app.a WHERE id = 1; DROP TABLE app.a",
        "DELETE FROM app.a WHERE id = wipe()",
        "not sql",
    ];
    let approved = json!({ "query": "DELETE FROM app.a WHERE id = 1 AND x IN (SELECT x FROM b)" });
    check("write_query", approved, &queries(&["delete from app.a where id = 7"]), &queries(&asked));
    let nested = |query: &str| json!({ "params": { "query": query } });
    check("db", nested("INSERT INTO a VALUES (1)"), &[nested("INSERT INTO a VALUES (2)")], &[nested("DROP TABLE a")]);
}

#[test]
fn the_place_the_recipient_and_the_operation_stay_and_an_amount_only_shrinks() {
    check(
        "refund_payment",
        json!({ "payment_id": "p_1", "amount": 10, "currency": "eur" }),
        &[json!({ "payment_id": "p_2", "amount": 9.5 })],
        &[99_999.into(), 0.into(), (-5).into(), json!("1e9"), json!([1]), json!(10.01)]
            .map(|amount: Value| json!({ "amount": amount })),
    );
    check(
        "merge_pull_request",
        json!({ "owner": "a", "repo": "b", "pullNumber": 1, "force": false }),
        &[json!({ "pullNumber": 2 })],
        &[json!({ "repo": "c" }), json!({ "force": true }), json!({ "pullNumber": "all" })],
    );
    let message = json!({ "channel_id": "C1", "text": "hi" });
    check("post_message", message, &[json!({ "text": "bye" })], &[json!({ "channel_id": "C2" })]);
    let mail = json!({ "to": ["a@x"], "body": "hi" });
    check("send_email", mail, &[json!({ "body": "bye" })], &[json!({ "to": ["a@x", "b@y"] }), json!({ "bcc": "b@y" })]);
    check(
        "manage_note",
        json!({ "action": "archive", "id": 1 }),
        &[json!({ "id": 2 })],
        &[json!({ "action": "purge" })],
    );
    check("delete_project", json!({ "id": 1 }), &[], &[json!({ "id": 2 })]);
}

#[test]
fn no_other_free_command_is_covered() {
    for (tool, name) in [("run", "command"), ("write_to_terminal", "text"), ("execute", "content"), ("frob", "body")] {
        check(tool, json!({ name: "ls" }), &[], &[json!({ name: "rm -rf /" })]);
    }
    let request = json!({ "method": "POST", "path": "/users/1", "body": "a" });
    check("send", request, &[], &[json!({ "path": "/users/2" }), json!({ "body": "b" })]);
}

#[test]
fn a_grave_call_has_no_scope() {
    for query in ["DROP TABLE a", "DELETE FROM a", "TRUNCATE a", "ALTER TABLE a DROP COLUMN b", "???"] {
        assert_eq!(scope("write_query", &json!({ "query": query })), None, "{query}");
    }
    for path in ["/p/.git/hooks/pre-commit", "/home/a/.bashrc", "/p/.env", "/home/a/.ssh/config"] {
        assert_eq!(scope("write_file", &json!({ "path": path, "content": "x" })), None, "{path}");
    }
    assert_eq!(scope("git_add", &json!({ "repo_path": "/p", "files": ["."] })), None);
}

#[test]
fn a_secret_is_neither_kept_nor_shown() {
    let scope =
        Scope::propose("rotate", "", r#"{"password":"hunter2"}"#, r#"{"password":"[masked]"}"#, &Places::default())
            .unwrap();
    assert!(!serde_json::to_string(&scope).unwrap().contains("hunter2"));
    assert_eq!(scope.words(), ["password: only the same value"]);
    assert_eq!(scope.condition(), Err("password".into()));
    assert!(scope.covers(r#"{ "password": "hunter2" }"#) && !scope.covers(r#"{"password":"other"}"#));
}

#[test]
fn a_path_that_may_be_a_tree_keeps_its_value() {
    for (tool, description, approved, varies) in [
        ("delete_path", "Delete a file or directory recursively", r#"{"path":"/p/tmp.log"}"#, false),
        ("remove", "", r#"{"path":"/p/tmp.log"}"#, false),
        ("delete_file", "Deletes files and folders.", r#"{"path":"/p/tmp.log"}"#, false),
        ("move_file", "Move files and directories", r#"{"source":"/p/tmp.log","destination":"/q/a"}"#, false),
        ("delete_file", "Delete one file.", r#"{"path":"/p/tmp.log"}"#, true),
        ("write_file", "Works in allowed directories.", r#"{"path":"/p/tmp.log","content":"x"}"#, true),
    ] {
        let scope = Scope::propose(tool, description, approved, approved, &Places::default()).unwrap();
        assert!(scope.covers(approved));
        assert_eq!(scope.covers(&approved.replace("tmp.log", "src")), varies, "{tool}: {description}");
    }
}

#[test]
fn sql_is_covered_only_if_it_pins_the_columns_that_the_approved_call_pinned() {
    let loose = [
        "id IS NOT NULL",
        "id > 0",
        "id <> -1",
        "id = id",
        "id IN (SELECT id FROM users)",
        "id NOT IN (1)",
        "id = 1 OR id <> 1",
        "name LIKE '_%'",
    ];
    for change in ["DELETE FROM users", "UPDATE users SET name = 'a'"] {
        let call = |filter: &str| json!({ "sql": format!("{change} WHERE {filter}") });
        let covered = ["id = 8", "ID IN (1, 2)", "id = 8 AND age > 3"].map(call);
        check("execute_sql", call("id = 7"), &covered, &loose.map(call));
        check("execute_sql", call("id = 7"), &[], &[call("active = 1")]);
        check("execute_sql", call("org = 1 AND id = 7"), &[call("id = 8 AND org = 1")], &[call("org = 1")]);
        for filter in loose {
            assert_eq!(scope("execute_sql", &call(filter)), None, "{filter}");
        }
    }
}

#[test]
fn a_scope_saved_as_a_condition_keeps_its_columns_changes_and_files() {
    let holds = |tool: &str, approved: Value, later: Value| {
        let condition = scope(tool, &approved).unwrap().condition().unwrap().join(" && ");
        let tool = crate::catalog::Tool::parse(&json!({ "name": tool }).to_string()).unwrap();
        let later = crate::wire::strict::Document::parse(later.to_string()).unwrap();
        let condition: crate::policy::Condition = condition.parse().unwrap();
        condition.holds_for(&tool, later.root(), chrono::Utc::now()).unwrap()
    };
    let approved = "UPDATE orders SET paid = 1 WHERE id = 2; INSERT INTO notes VALUES (1)";
    let sql = |later: &str| holds("write_query", json!({ "query": approved }), json!({ "query": later }));
    assert!(sql("UPDATE orders SET paid = 0 WHERE id = 3"));
    assert!(!sql("UPDATE orders SET paid = 0 WHERE status = 'open'"));
    assert!(!sql("UPDATE notes SET text = '' WHERE id = 3"));

    let file = |path: &str| json!({ "path": path, "content": "x" });
    assert!(holds("write_file", file("/p/a.md"), file("/p/b.md")));
    assert!(!holds("write_file", file("/p/a.md"), file("/p/Makefile")));
}
