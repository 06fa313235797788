use super::*;
use crate::wire::tests::text;

/// Shapes structured content under a schema, and checks what holds for every outcome.
async fn cut(bench: &Bench, schema: &Value, structured: &Value, text: &str) -> Value {
    let (tool, mut whole) = (tool_with(schema), text_result(text));
    let validator = jsonschema::options().should_validate_formats(true).build(schema).unwrap();
    assert!(validator.is_valid(structured), "{schema}");
    whole["structuredContent"] = structured.clone();
    let call = Shaping { output_schema: tool.output_schema(), ..bench.call() };
    let cut = bench.shape_message(&response(&whole), &call).await["result"].take();
    let budget = bench.settings.text.bytes();
    assert!(RESULT.is_valid(&cut) && texts(&cut).concat().len() <= budget, "{cut}");
    match cut.get("structuredContent") {
        None => {
            assert!(cut["isError"] == true && texts(&cut)[0].starts_with("The call succeeded and must not be repeated"))
        }
        Some(shown) => {
            assert!(validator.is_valid(shown) && shown.to_string().len() <= budget, "{shown}");
            assert!(shown == structured || shown.to_string().contains("result_id: res_"), "{shown}");
        }
    }
    if result_id(&cut).is_string() {
        let rest = bench.pages(json!({ "result_id": result_id(&cut), "pointer": "/structuredContent" })).await;
        assert!(parse(&rest) == *structured);
    }
    cut
}

fn closed(properties: Value) -> Value {
    let required: Vec<_> = properties.as_object().unwrap().keys().collect();
    json!({ "type": "object", "required": required, "properties": properties, "additionalProperties": false })
}

#[tokio::test]
async fn under_a_closed_schema_the_notice_heads_the_cut_string_and_has_its_own_cursor() {
    let (bench, file) = (Bench::new(4000), lines(20_000));
    let cut =
        cut(&bench, &closed(json!({ "content": { "type": "string" } })), &json!({ "content": file }), &file).await;
    let (notice, shown) = cut["structuredContent"]["content"].as_str().unwrap().split_once("\n\n").unwrap();
    let cursor = notice.split('"').nth(1).unwrap();
    assert!(shown.len() > 2500);
    assert!(shown.to_owned() + &bench.pages(json!({ "result_id": result_id(&cut), "cursor": cursor })).await == file);
    assert!(bench.pages(json!({ "result_id": result_id(&cut) })).await == file);
}

#[tokio::test]
async fn the_notice_is_an_extra_field_where_no_string_was_cut_and_the_schema_allows_one() {
    let (bench, rows) = (Bench::new(2000), json!({ "rows": vec![json!({ "n": 1 }); 900] }));
    let open = cut(&bench, &json!({ "type": "object" }), &rows, "900 rows").await;
    assert!(open["structuredContent"]["tidegate_notice"].as_str().unwrap().contains("of 900 items"));
    assert_eq!(texts(&open)[1], "900 rows");
    assert!(parse(&bench.pages(json!({ "result_id": result_id(&open) })).await) == rows);

    let open_rows = cut(&bench, &closed(json!({ "rows": { "type": "array" } })), &rows, "").await;
    assert!(open_rows["structuredContent"]["rows"][0]["tidegate_notice"].is_string());
}

#[tokio::test]
async fn strings_with_a_format_are_left_whole() {
    let link = json!({ "type": "string", "format": "uri" });
    let structured = json!({ "link": format!("https://example.com/{}", "a".repeat(2200)), "body": lines(900) });
    let cut =
        cut(&Bench::new(4000), &closed(json!({ "link": link, "body": { "type": "string" } })), &structured, "").await;
    assert_eq!(cut["structuredContent"]["link"], structured["link"]);
}

#[tokio::test]
async fn where_no_cut_is_valid_the_result_is_text_alone() {
    let (bench, rows) = (Bench::new(2000), json!({ "rows": vec![7; 5000] }));
    let cut = cut(&bench, &json!({ "properties": { "rows": { "minItems": 5000 } } }), &rows, "done").await;
    assert_eq!((&cut["isError"], texts(&cut)[1], &parse(texts(&cut)[2])["rows"][9]), (&json!(true), "done", &json!(7)));

    let unknown_tool = Shaping { tool: None, ..bench.call() };
    let cut = bench.shape_message(&response(&json!({ "content": [], "structuredContent": rows })), &unknown_tool).await;
    assert_eq!((&cut["result"]["isError"], cut["result"].get("structuredContent")), (&json!(true), None));
}

fn schema(rng: &mut Rng, depth: u8) -> Value {
    match rng.u8(if depth == 0 { 0..1 } else { 0..7 }).max(if depth > 2 { 3 } else { 0 }) {
        0 => {
            let properties = (0..rng.u8(1..5)).map(|n| (format!("p{n}"), schema(rng, depth + 1))).collect();
            let mut object = closed(Value::Object(properties));
            object["additionalProperties"] = rng.bool().into();
            object
        }
        1 | 2 => json!({ "type": "array", "minItems": rng.u8(..3), "items": schema(rng, depth + 1) }),
        3 => json!({ "type": "string", "format": "uri" }),
        4 => json!({ "type": "integer" }),
        _ => json!({ "type": "string" }),
    }
}

/// A value of very roughly `bytes` that fits a schema with the keywords that servers use.
fn instance(rng: &mut Rng, root: &Value, schema: &Value, bytes: usize) -> Value {
    if let Some(target) = schema["$ref"].as_str() {
        return instance(rng, root, root.pointer(target.trim_start_matches('#')).unwrap(), bytes);
    }
    if let Some(fixed) = schema.get("const").or(schema["enum"].get(0)) {
        return fixed.clone();
    }
    if let Some(options) = schema["anyOf"].as_array() {
        let option = rng.choice(options).unwrap();
        return instance(rng, root, option, bytes);
    }
    match schema["type"].as_str().or(schema["type"][0].as_str()).unwrap_or("string") {
        "object" => {
            let properties = schema["properties"].as_object().into_iter().flatten();
            let member = |(name, property): (&String, &Value)| {
                let share = if rng.u8(..3) > 0 { bytes } else { 20 };
                (name.clone(), instance(rng, root, property, share))
            };
            Value::Object(properties.map(member).collect())
        }
        "array" => {
            let count = [2, 2 + bytes / 100][rng.usize(..2)];
            (0..count).map(|_| instance(rng, root, &schema["items"], bytes / count)).collect()
        }
        "string" if schema["format"] == "uri" => format!("https://example.com/{}", "a".repeat(bytes.min(600))).into(),
        "string" => text(rng, bytes).into(),
        "boolean" => rng.bool().into(),
        "null" => Value::Null,
        _ => rng.u16(..).into(),
    }
}

#[tokio::test]
async fn any_structured_result_fits_its_schema_or_becomes_text() {
    let (mut bench, mut as_text) = (Bench::new(1000), 0);
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        bench.settings.text = Size(rng.u64(1000..6000));
        let schema = schema(rng, 0);
        let structured = instance(rng, &schema, &schema, 6000);
        as_text += u32::from(cut(&bench, &schema, &structured, &structured.to_string()).await["isError"] == true);
    }
    assert!(as_text < 40, "{as_text}");
}

/// `TIDEGATE_CATALOGS` names a folder of `tools/list` results. `TIDEGATE_MCP_SCHEMA` names the specification's schema.
#[tokio::test]
#[ignore = "needs files from outside the repository"]
async fn results_for_real_output_schemas_stay_valid() {
    let read = |path: &std::path::Path| serde_json::from_slice::<Value>(&std::fs::read(path).unwrap()).unwrap();
    let mut official = read(std::env::var("TIDEGATE_MCP_SCHEMA").unwrap().as_ref());
    official["$ref"] = "#/$defs/CallToolResult".into();
    let official = jsonschema::validator_for(&official).unwrap();
    let (bench, rng, mut tally) = (Bench::new(8000), &mut Rng::with_seed(1), [0; 4]);
    let files =
        std::fs::read_dir(std::env::var("TIDEGATE_CATALOGS").unwrap()).unwrap().map(|file| file.unwrap().path());
    for list in files.filter(|path| path.extension().is_some_and(|end| end == "json")).map(|path| read(&path)) {
        for schema in list["tools"].as_array().unwrap().iter().filter_map(|tool| tool.get("outputSchema")) {
            tally[0] += 1;
            for _ in 0..5 {
                let structured = instance(rng, schema, schema, 20_000);
                let mut cut = cut(&bench, schema, &structured, &structured.to_string()).await;
                tally[if result_id(&cut).is_null() { 1 } else { 2 + usize::from(cut["isError"] == true) }] += 1;
                cut["resultType"] = "complete".into();
                assert!(official.is_valid(&cut), "{cut}");
            }
        }
    }
    println!("schemas, and results untouched, cut, and sent as text alone: {tally:?}");
    assert!(tally[2] > 0);
}
