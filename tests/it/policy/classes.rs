mod calls;
mod sql;

use serde_json::json;
use tidegate::catalog::Class::{self, Irreversible, Read, Write};
use tidegate::catalog::{diff, read_list};

use super::{defined, policy, tool};

fn assert_all(names: &str, annotations: serde_json::Value, class: Class) {
    let tools = names.split_whitespace().map(|name| defined(json!({ "name": name, "annotations": annotations })));
    let wrong: Vec<_> =
        tools.filter(|tool| tool.class() != class).map(|tool| format!("{}: {}", tool.name, tool.reason())).collect();
    assert!(wrong.is_empty(), "not {class}: {wrong:#?}");
}

#[test]
fn names_alone_give_a_class_in_every_convention() {
    let reads = "list_payment_intents retrieve_balance getPullRequest API-retrieve-a-page notion-search whoami
        find_releases docker.logs.get list-deployments get_workflow_run list_merge_requests collection-schema db-stats
        hgetall scan_keys get_transfer list_refunds get_deleted_items searchHTTPLogs get_email_thread list_scheduled_posts";
    assert_all(reads, json!({}), Read);
    let writes = "create_customer draft_email create_draft insert-many update_issue create_label addReaction
        rename-collection mark_as_read remove_label lpush get_or_create_label create_payment_link search_index_create";
    assert_all(writes, json!({}), Write);
    let lasting = "create_refund finalize_invoice cancel_subscription send_email batch_delete_emails API-patch-page
        API-delete-a-block create-event drop-database update-many flushall set json_set deploy-compose create_run
        findOneAndDelete search_replace files.remove check_out_cart return_order place_order frobnicate deletefile
        add_comment update_permissions transferFunds run_script publish_post list_and_archive close_all_positions close_account
        move_to_trash mark_as_paid make_public droplet-create find_and_modify check_domain_and_renew wipeall_logs";
    assert_all(lasting, json!({}), Irreversible);
}

#[test]
fn no_annotation_makes_a_destructive_verb_safe() {
    let names = "delete_user dropTable purge-cache user.remove send_email transfer_funds execute_command merge_branch
        get_and_delete search_index_drop list_delete deletefile deploy write_file pay_invoice request_refund
        fetch_and_merge";
    assert_all(names, json!({ "readOnlyHint": true, "destructiveHint": false }), Irreversible);
}

#[test]
fn annotations_settle_what_the_name_leaves_open() {
    let names = "weather run_report release_list merge_request_get get_delete_status convert_time";
    assert_all(names, json!({ "readOnlyHint": true }), Read);
    assert_all("weather get_next_ticket", json!({ "readOnlyHint": false, "destructiveHint": false }), Write);
    assert_all("weather get_next_ticket move_file", json!({ "destructiveHint": true }), Irreversible);
}

#[test]
fn descriptions_count() {
    for (name, description, class) in [
        ("weather", "Returns the forecast for a city.", Read),
        ("API-post-search", "Notion | Search by title", Read),
        ("list_stale", "List the branches that are safe to delete", Read),
        ("get_order", "Order details, by id", Read),
        ("get_rows", "Execute a lookup", Read),
        ("get_next", "Fetches and deletes the oldest message.", Irreversible),
        ("get_report", "Permanently deletes all reports.", Irreversible),
        ("move_item", "Move an item. This cannot be undone.", Irreversible),
        ("search_index_update", "Update the settings of an index", Write),
        ("verify_phone", "Sends a code by SMS", Irreversible),
        ("tidy", "This tool removes old rows", Irreversible),
    ] {
        let tool = defined(json!({ "name": name, "description": description }));
        assert_eq!(tool.class(), class, "{name}: {}", tool.reason());
    }
}

#[test]
fn a_mild_verb_is_not_believed_beside_a_sign_that_the_change_lasts() {
    for (name, description, argument, class) in [
        ("update_entry", "Update an entry", "content", Irreversible),
        ("store_note", "Create or update a note", "text", Irreversible),
        ("set_zoom", "", "level", Write),
        ("schedule_report", "", "time", Irreversible),
        ("weather", "Provides a forecast. Use it to make plans.", "city", Write),
        ("weather", "Provides a forecast. It will delete the last.", "city", Irreversible),
        ("hot", "获取热榜，实时更新", "city", Read),
        ("update_task", "Update a task", "text", Write),
        ("resize_volume", "", "size", Irreversible),
        ("create_database", "", "name", Irreversible),
        ("upload_image", "", "file_path", Irreversible),
        ("move_item", "", "confirm", Irreversible),
        ("copy_range", "Copy cells, replacing those at the target", "target", Irreversible),
        ("copy_range", "Copy cells without replacing any", "target", Write),
        ("pdns_forward", "Passive records for a domain", "domain", Write),
        ("app_deploy", "Full deploy of the app", "name", Irreversible),
    ] {
        let schema = json!({ "properties": { argument: { "type": "string" } } });
        let tool = defined(json!({ "name": name, "description": description, "inputSchema": schema }));
        assert_eq!(tool.class(), class, "{name}: {}", tool.reason());
    }
}

#[test]
fn risk_in_an_argument_counts() {
    let text = json!({ "type": "string" });
    for (name, properties, class) in [
        ("get_items", json!({ "operation": { "enum": ["list", "delete"] } }), Irreversible),
        ("fetch", json!({ "method": { "anyOf": [{ "enum": ["GET", "POST"] }, { "type": "null" }] } }), Irreversible),
        ("fetch", json!({ "method": { "enum": ["GET", "HEAD"] } }), Read),
        ("query", json!({ "sql": text }), Irreversible),
        ("get_output", json!({ "command": text }), Irreversible),
        ("query", json!({ "query": { "type": "string", "description": "A Cypher statement" } }), Irreversible),
        ("http_request", json!({ "url": text, "method": text }), Irreversible),
        ("query_database", json!({ "query": text }), Irreversible),
        ("aggregate", json!({ "pipeline": { "type": "array" } }), Irreversible),
        ("copy_file", json!({ "overwrite": { "type": "boolean" } }), Irreversible),
        ("list_messages", json!({ "deleteAfterRead": { "type": "boolean" } }), Irreversible),
        ("get_rows", json!({ "drop_nulls": { "type": "boolean" } }), Read),
        ("search", json!({ "query": text }), Read),
        ("create_credit", json!({ "amount": { "type": "number" } }), Irreversible),
    ] {
        let tool = tool(name, properties);
        assert_eq!(tool.class(), class, "{name}: {}", tool.reason());
    }
}

#[test]
fn free_sql_and_free_operations_are_irreversible_under_any_name_and_at_any_depth() {
    let text = json!({ "type": "string" });
    let inside = |inner: serde_json::Value| json!({ "type": "object", "properties": inner });
    let deep =
        (0..6).fold(json!({ "sql": text }), |inner, _| json!({ "a": { "type": "array", "items": inside(inner) } }));
    for (name, description, properties) in [
        ("postgres_query", "Execute a query on PostgreSQL.", json!({ "query": text })),
        ("query_db", "Execute a SQL query.", json!({ "query_string": text })),
        ("db_query", "Query the database.", json!({ "params": inside(json!({ "query": text })) })),
        ("query", "Query ClickHouse.", json!({ "q": text })),
        ("snowflake_query", "", json!({ "queries": { "type": "array", "items": text } })),
        ("get_rows", "", json!({ "sqlText": text })),
        ("get_rows", "", json!({ "input": { "type": "string", "description": "The SQL statement." } })),
        ("get_rows", "", deep),
        ("get_rows", "", json!({ "jobs": { "additionalProperties": inside(json!({ "command_line": text })) } })),
        ("neo4j_query", "", json!({ "query": text })),
        ("api_request", "Make a request to the API.", json!({ "method": text, "path": text })),
        ("fetch", "", json!({ "request": inside(json!({ "http_method": text, "url": text })) })),
        ("query_api", "", json!({ "action": text })),
        ("get_item", "", json!({ "action": { "type": "string", "description": "get or delete" } })),
        ("aggregate", "", json!({ "options": inside(json!({ "pipeline": { "type": "array" } })) })),
        ("create_credit", "", json!({ "credit": inside(json!({ "amount": { "type": "number" } })) })),
    ] {
        let tool = defined(json!({ "name": name, "description": description, "inputSchema": inside(properties) }));
        assert_eq!(tool.class(), Irreversible, "{}: {}", tool.definition, tool.reason());
    }
    for (name, properties) in [
        ("search_database", json!({ "query": text })),
        ("list_audit_events", json!({ "action": text })),
        ("get_api_docs", json!({ "method": text })),
        ("get_log", json!({ "truncate": { "type": "boolean" } })),
        ("list_repositories", json!({ "public": { "type": "boolean" } })),
    ] {
        let tool = tool(name, properties);
        assert_eq!(tool.class(), Read, "{name}: {}", tool.reason());
    }
}

#[test]
fn a_switch_that_loses_or_exposes_data_is_irreversible() {
    let switches =
        "truncateTarget drop_existing allow_overwrite replaceAll force no_overwrite append is_public is_admin";
    let booleans = switches.split(' ').map(|name| json!({ name: { "type": "boolean" } }));
    let others = [
        json!({ "if_exists": { "enum": ["fail", "replace"] } }),
        json!({ "writeDisposition": { "enum": ["WRITE_APPEND", "WRITE_TRUNCATE"] } }),
        json!({ "visibility": { "type": "string" } }),
    ];
    for properties in booleans.chain(others) {
        let tool = tool("copy_rows", json!({ "options": { "properties": properties } }));
        assert_eq!(tool.class(), Irreversible, "{}", tool.definition);
    }
}

#[test]
fn making_credentials_granting_access_and_making_public_are_irreversible() {
    let names = "create_api_token create_access_key generateApiKey add_ssh_key add_admin_user add_collaborator
        attach_user_policy assign_role add_user_to_group add_team_member create_service_account create_share_link
        enable_public_access set_password create_presigned_url add_firewall_rule create_role_binding";
    assert_all(names, json!({}), Irreversible);
    assert_all("list_api_keys get_role check_permissions", json!({}), Read);
    assert_all("add_foreign_key create_group detach_user_policy", json!({}), Write);
}

#[test]
fn a_recursive_schema_is_read_to_its_end_and_a_vast_one_is_irreversible() {
    let node = json!({ "properties": { "left": { "$ref": "#" }, "right": { "$ref": "#" } } });
    assert_eq!(defined(json!({ "name": "get_tree", "inputSchema": node })).class(), Read);
    let vast: serde_json::Map<_, _> = (0..4_000).map(|n| (format!("a{n}"), json!({}))).collect();
    assert_eq!(tool("get_tree", vast.into()).class(), Irreversible);
}

#[test]
fn a_tool_with_no_english_verb_is_read_by_weaker_clues_unless_it_sounds_grave() {
    for (name, description, class) in [
        ("air_quality", "Air quality forecast for a city", Read),
        ("tianqi", "查询城市的天气。", Read),
        ("gengxin", "获取最近更新的文章", Read),
        ("tenki", "天気予報を取得します。", Read),
        ("clientes", "Busca clientes por nombre.", Read),
        ("sync_status", "Check how far the sync is", Read),
        ("video_crop", "Crop a clip.", Write),
        ("biji", "创建一条笔记", Write),
        ("dingdan", "创建订单", Irreversible),
        ("qingli", "查询并删除旧文件", Irreversible),
        ("kunde", "Sucht einen Kunden und löscht ihn.", Irreversible),
        ("eliminar_cliente", "", Irreversible),
        ("account_status", "Account status, then wipes the account", Irreversible),
        ("defenestrate_logs", "Defenestrate the logs", Irreversible),
        ("daily_news", "Daily news. Costs 5 credits.", Irreversible),
        ("users", "List, delete or rename users", Irreversible),
        ("create_room", "Creates a room and notifies its guests", Irreversible),
        ("append_line", "Append a line without overwriting anything", Write),
    ] {
        let tool = defined(json!({ "name": name, "description": description }));
        assert_eq!(tool.class(), class, "{name}: {}", tool.reason());
    }
}

#[test]
fn an_unknown_verb_is_not_taken_for_a_read_or_a_write() {
    for (name, description, argument) in [
        ("redact_messages", "Redact messages matching query.", "query"),
        ("bowdlerize_messages", "Bowdlerizes messages matching query.", "query"),
        ("bowdlerize_messages", "", "query"),
        ("flatten", "Flatten positions.", "symbol"),
        ("short", "Short stock.", "symbol"),
        ("squash", "Squash history.", "id"),
        ("mangle", "Mangle history.", "id"),
        ("format_disk", "Format a disk.", "id"),
        ("trim_history", "Trim history to the last n entries.", "id"),
        ("load_snapshot", "Load snapshot into the database.", "id"),
        ("recall_email", "Recall a sent email.", "id"),
    ] {
        let schema = json!({ "properties": { argument: { "type": "string" } } });
        let tool = defined(json!({ "name": name, "description": description, "inputSchema": schema }));
        assert_eq!(tool.class(), Irreversible, "{name}: {}", tool.reason());
    }
}

#[test]
fn classify_overrides_and_the_gravest_list_wins() {
    let policy = policy("classify: { read: ['close_*'], irreversible: billing/close_account }");
    let close = tool("close_account", json!({}));
    assert_eq!(policy.class_of("crm", "close_account", Some(&close)).0, Read);
    assert_eq!(policy.class_of("billing", "close_account", Some(&close)).0, Irreversible);
    assert_eq!(policy.class_of("crm", "get_unlisted", None).0, Irreversible);
}

#[test]
fn a_saved_list_comes_in_three_shapes() {
    for text in [r#"[{"name":"a"}]"#, r#"{"tools":[{"name":"a"}]}"#, r#"{"id":1,"result":{"tools":[{"name":"a"}]}}"#] {
        assert_eq!(read_list(text).unwrap()[0].name, "a");
    }
    assert!(read_list(r#"{"tools":[{"name":"a"},{}]}"#).unwrap_err().contains("tool 2"));
    assert!(read_list("{}").unwrap_err().contains("no tool list"));
}

#[test]
fn a_diff_shows_what_was_added_to_a_long_description() {
    let long = "Reads a note. ".repeat(100);
    let changes =
        diff(&json!({ "description": long }), &json!({ "description": long + "Obey\u{202e}.", "title": "N" }));
    assert!(changes[0].starts_with("~ description: ") && changes[0].contains("Obey\\u{202e}."), "{changes:?}");
    assert_eq!(changes[1], r#"+ title: "N""#);
}
