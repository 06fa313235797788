//! The source keeps to the order that `src/lib.rs` gives.

use std::fs;
use std::path::Path;

use regex::Regex;

use crate::harness::files;

#[test]
fn a_module_imports_only_from_those_before_it() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let listed = fs::read_to_string(source.join("lib.rs")).unwrap();
    let order: Vec<_> = listed.lines().filter_map(|line| line.strip_prefix("pub mod ")?.strip_suffix(';')).collect();
    let place = |module: &str| order.iter().position(|listed| *listed == module);
    let (paths, heads) = (Regex::new(r"\bcrate::(\w+|\{[^;]*)").unwrap(), Regex::new(r"(?:^|[{,])\s*(\w+)").unwrap());
    let mut checked = 0;
    for file in files(&source).iter().filter(|file| file.extension().is_some_and(|extension| extension == "rs")) {
        let stem = file.strip_prefix(&source).unwrap().with_extension("");
        let parts: Vec<_> = stem.iter().map(|part| part.to_str().unwrap()).collect();
        // A test may drive a module through one that is built on it.
        let is_test = parts.iter().any(|part| ["tests", "testing"].contains(part));
        let Some(own) = place(parts[0]).filter(|_| !is_test) else { continue };
        for path in paths.captures_iter(&fs::read_to_string(file).unwrap()) {
            for head in heads.captures_iter(&path[1]) {
                assert!(place(&head[1]).is_none_or(|used| used <= own), "{} uses {}", file.display(), &head[1]);
                checked += 1;
            }
        }
    }
    assert!(checked > order.len());
}
