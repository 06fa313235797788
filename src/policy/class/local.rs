//! What a local child's disk shows a call to lose, or not to lose.

use super::files::{Disk, Kind};
use crate::catalog::words::{self, among};
use crate::catalog::{Class, Purpose, Tool};
use crate::text;
use crate::wire::strict::Node;

/// A class and the reason for it.
pub(super) type Finding = (Class, String);

const PATHS: &str = "path filepath file filename";
const DESTINATIONS: &str = "destination dest destinationpath";
/// The most edits in one call that are tried out, since each reads the whole text.
const MAX_EDITS: usize = 32;

/// Writing a file that is not there yet loses nothing, and neither does moving or copying a file to such a place.
pub(super) fn new_file(purpose: &Purpose<'_>, arguments: Node<'_>, disk: &dyn Disk) -> Option<Finding> {
    if !purpose.stores_local_files() {
        return None;
    }
    let mut made = None;
    for (name, value) in arguments.members() {
        let name_is = |list: &str| is_named(&name, list);
        if name_is("content contents text data encoding overwrite") || name_is("mode") && is_write_mode(value) {
            continue;
        }
        let entry = disk.find(&value.as_str()?).filter(|entry| entry.served)?;
        match entry.kind {
            Kind::Missing if name_is(PATHS) || name_is(DESTINATIONS) => made = Some(name),
            Kind::File if name_is("source src sourcepath") => {}
            _ => return None,
        }
    }
    Some((Class::Write, format!("`{}` is a new file in a folder that the server was given", shown(&made?))))
}

/// A `mode` may also be the file's permissions.
fn is_write_mode(value: Node<'_>) -> bool {
    value.as_str().is_some_and(|mode| among(&mode, "write rewrite overwrite append create"))
}

/// A call of a `write` tool such as `create_file` is irreversible unless the disk shows that it replaces no file.
pub(in crate::policy) fn overwrite(tool: &Tool, arguments: Node<'_>, disk: &dyn Disk) -> Option<Finding> {
    if tool.class() != Class::Write || *tool.call_classes().end() != Class::Irreversible {
        return None;
    }
    let purpose = Purpose::of(tool);
    let member = |list: &str| arguments.members().find(|(name, _)| is_named(name, list));
    let appends = purpose.says("append")
        || tool.arguments().declares("mode")
            && arguments.get("mode").and_then(Node::as_str).is_some_and(|it| it == "append");
    if appends || !purpose.stores_local_files() {
        return None;
    }
    // For `upload_file` and `rename_file` a plain `path` is the source.
    let (name, path) = member(DESTINATIONS)
        .or_else(|| member("newpath target targetpath outputpath"))
        .or_else(|| member(PATHS).filter(|_| purpose.says("create save export download")))?;
    match disk.find(&path.as_str()?).map(|entry| entry.kind) {
        Some(Kind::Missing | Kind::Folder) => None,
        Some(Kind::File) => Some((Class::Irreversible, format!("`{}` is a file that is already there", shown(&name)))),
        None => Some((Class::Irreversible, format!("`{}` may be a file that is already there", shown(&name)))),
    }
}

/// An edit that keeps every line of the file, in order, loses nothing: taking the new lines out undoes it. That holds
/// only for prose, since a line that is added to code or to settings may be run first.
pub(super) fn added_lines(purpose: &Purpose<'_>, arguments: Node<'_>, disk: &dyn Disk) -> Option<Finding> {
    if !purpose.edits_local_files() {
        return None;
    }
    let (mut paths, mut edits) = (Vec::new(), Vec::new());
    for (name, value) in arguments.members() {
        if is_named(&name, PATHS) {
            paths.push(value.as_str()?);
        } else if name == "edits" && value.is_array() {
            edits.extend(value.items().take(MAX_EDITS + 1));
        } else if !(is_named(&name, "dryrun") && value.as_bool() == Some(false)) {
            // Any other argument, such as `regex` or `replace_all`, may change what an edit does.
            return None;
        }
    }
    let ([path], 1..=MAX_EDITS) = (&paths[..], edits.len()) else { return None };
    let file = disk.find(path).filter(|entry| entry.served && entry.kind == Kind::File)?.real;
    file.extension()?.to_str().filter(|ending| among(ending, "md markdown rst adoc"))?;
    // Servers rewrite line endings as they edit.
    let before = disk.text(&file).filter(|text| !text.contains('\r') && !text.starts_with("#!"))?;
    let after = edits.into_iter().try_fold(before.clone(), |text, edit| edited(&text, edit))?;
    let mut kept = after.lines();
    before.lines().all(|line| kept.any(|later| later == line)).then(|| {
        (Class::Write, "the edit only adds lines to a document in a folder that the server was given".to_owned())
    })
}

/// The text after one edit. `None` if servers could differ on it.
fn edited(text: &str, edit: Node<'_>) -> Option<String> {
    let part = |list: &str| edit.members().find(|(name, _)| is_named(name, list))?.1.as_str();
    let (old, new) = (part("oldtext oldstring")?, part("newtext newstring")?);
    // JavaScript's `replace` expands these in the new text.
    let is_literal = !["$$", "$&", "$`", "$'", "\r"].iter().any(|special| new.contains(special));
    let is_unique = !old.is_empty() && text.find(&*old).is_some_and(|at| Some(at) == text.rfind(&*old));
    // The file may change before the server reads it, so the edit itself must keep what it matches.
    (edit.members().count() == 2 && is_literal && is_unique && new.contains(&*old))
        .then(|| text.replacen(&*old, &new, 1))
}

fn is_named(name: &str, list: &str) -> bool {
    among(&words::split(text::head(name, 200)).concat(), list)
}

pub(super) fn shown(text: &str) -> String {
    text::visible(&text::clip(text, 40)).into_owned()
}
