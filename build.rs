//! Has the linker put the functions that a gateway runs side by side.
//!
//! The kernel loads a program in blocks of many pages. Scattered among code that never runs, those functions would keep
//! most of the binary in memory. A name in the list that matches nothing does no harm.

use std::path::Path;
use std::{env, fs, io};

const USED: &str = "link/used.txt";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={USED}");
    let var = |name: &str| env::var(name).unwrap_or_default();
    // Rust's own choices on Linux, LLD and GNU ld, read such a script. Some other linkers don't.
    let other_linker = ["RUSTC_LINKER", "MOLD_PATH"].iter().any(|name| !var(name).is_empty())
        || ["link-arg", "linker"].iter().any(|flag| var("CARGO_ENCODED_RUSTFLAGS").contains(flag));
    if var("PROFILE") != "release" || var("CARGO_CFG_TARGET_OS") != "linux" || other_linker {
        return Ok(());
    }
    let mut script = String::from("SECTIONS { .text.used : {\n");
    for group in fs::read_to_string(USED)?.split("\n#") {
        let sections = group.lines().skip(1).map(|name| format!(".text.{name} .text.unlikely.{name}\n"));
        script += &format!("*({})\n", sections.collect::<String>());
    }
    let path = Path::new(&var("OUT_DIR")).join("used.ld");
    fs::write(&path, script + "} } INSERT BEFORE .text;\n")?;
    println!("cargo::rustc-link-arg-bins=-T{}", path.display());
    Ok(())
}
