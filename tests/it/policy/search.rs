//! Finding tools by words.

use serde_json::json;
use tidegate::catalog::search::{Entry, Index};

use super::defined;

const TOOLS: [(&str, &str, &str); 7] = [
    ("filesystem", "list_directory", "Shows the entries at a path."),
    ("filesystem", "read_file", "Gives the text of a file."),
    ("billing", "refundPayment", "Gives a customer their money back."),
    ("billing", "list_payments", "Lists payments, with any refund of each payment."),
    ("shell", "start_process", "Executes a command."),
    ("trains", "tickets", "查询12306余票信息"),
    ("misc", "it", ""),
];

fn found(query: &str, limit: usize, hidden: &str) -> Vec<&'static str> {
    let tools = TOOLS.map(|(_, name, description)| defined(json!({ "name": name, "description": description })));
    let entries = TOOLS.iter().zip(&tools);
    let index =
        Index::new(entries.map(|((upstream, name, description), tool)| Entry { upstream, name, description, tool }));
    index.search(query, limit, |at| TOOLS[at].1 != hidden).into_iter().map(|at| TOOLS[at].1).collect()
}

#[test]
fn a_tool_is_found_by_other_forms_of_its_words() {
    for (query, expected) in [
        ("refunding a payment", "refundPayment"),
        ("what is in this folder", "list_directory"),
        ("run something", "start_process"),
        ("余票", "tickets"),
        ("12306", "tickets"),
        ("IT", "it"),
    ] {
        assert_eq!(found(query, 1, ""), [expected], "{query}");
    }
    assert_eq!(found("file system", 5, ""), ["read_file", "list_directory"]);
}

#[test]
fn a_search_gives_only_visible_tools_that_match() {
    assert_eq!(found("refund", 1, "refundPayment"), ["list_payments"]);
    for query in ["", "the of", "zebra", &"é".repeat(100_000)] {
        assert!(found(query, 5, "").is_empty());
    }
    assert!(Index::new([]).search("refund", 5, |_| true).is_empty());
}
