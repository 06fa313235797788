//! The manual's examples and links are true of this build.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::harness::*;

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let folders = ["docs", "docs/guides", "docs/reference", "docs/contributing"];
    let entries = folders.into_iter().flat_map(|folder| fs::read_dir(root.join(folder)).unwrap());
    let pages = entries.map(|entry| entry.unwrap().path()).chain([root.join("README.md")]);
    let pages = pages.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

#[tokio::test]
async fn every_config_example_loads() {
    let (blocks, variables) = (Regex::new(r"(?s)```yaml\n(.*?)```").unwrap(), Regex::new(r"\$\{(\w+)\}").unwrap());
    let files = Regex::new(r"[\w./-]+\.ya?ml").unwrap();
    let mut checked = 0;
    for (path, page) in pages() {
        for block in blocks.captures_iter(&page).map(|block| block[1].to_owned()) {
            if block.lines().next().unwrap().ends_with(".test.yaml")
                || block.lines().next().unwrap().ends_with(".eval.yaml")
            {
                continue;
            }
            let mut gateway = Gateway::prepare(&block);
            for name in variables.captures_iter(&block).map(|variable| variable[1].to_owned()) {
                let value = match name.as_str() {
                    "DATABASE_URL" => "postgres://127.0.0.1:1/tidegate",
                    "REDIS_URL" => "redis://127.0.0.1:1",
                    "WEBHOOK_SECRET" => "whsec_AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=",
                    "SLACK_APP_TOKEN" => "xapp-example",
                    "SLACK_BOT_TOKEN" => "xoxb-example",
                    name if name.ends_with("URL") => "http://127.0.0.1:1/",
                    _ => "example",
                };
                gateway.env.push((name, value.into()));
            }
            for included in files.find_iter(&block).map(|name| gateway.path(name.as_str())) {
                if included.starts_with(gateway.folder.path()) && !included.exists() {
                    fs::create_dir_all(included.parent().unwrap()).unwrap();
                    fs::write(included, "rules: []").unwrap();
                }
            }
            // This command loads the config and reads only local files, so no example's address is contacted.
            fs::write(gateway.path("tools.json"), r#"[{"name":"get_note","inputSchema":{"type":"object"}}]"#).unwrap();
            let output = gateway.cli(&["explain", "--file", "tools.json", "get_note", "{}"]).await;
            assert!(!output.stderr.contains("error"), "{}:\n{block}\n{}", path.display(), output.stderr);
            checked += 1;
        }
    }
    assert!(checked >= 20, "only {checked} examples were found");
}

#[test]
fn every_link_leads_somewhere() {
    let links = Regex::new(r"\]\(([^):#]*)(?:#([\w-]+))?\)").unwrap();
    for (path, page) in pages() {
        for link in links.captures_iter(&page) {
            let target = if link[1].is_empty() { path.clone() } else { path.parent().unwrap().join(&link[1]) };
            assert!(target.exists(), "{}: {}", path.display(), &link[0]);
            let Some(anchor) = link.get(2) else { continue };
            let slug = |heading: &str| {
                heading
                    .trim_start_matches(['#', ' '])
                    .to_lowercase()
                    .replace(' ', "-")
                    .replace(['`', ',', ':', '+', '\''], "")
            };
            let text = fs::read_to_string(target).unwrap();
            assert!(
                text.lines().any(|line| line.starts_with('#') && slug(line) == anchor.as_str()),
                "{}: {}",
                path.display(),
                &link[0]
            );
        }
    }
}
