//! A local child's files, as far as a decision needs to know them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::RwLock;

use super::upstream::{Program, Target, Upstream};
use crate::policy::class::{Disk, Entry, Kind};
use crate::policy::{self, Decision, Guard};
use crate::wire::strict::Node;

/// The most folders that a server is taken to serve.
const MAX_FOLDERS: usize = 64;
/// The most entries listed under one folder.
const MAX_LISTED: usize = 20_000;
/// The most symbolic links followed in one path, as on Linux.
const MAX_LINKS: usize = 40;
/// No file system has longer names.
const LONGEST_NAME: usize = 1024;
/// The most steps in a path that is looked up.
const MAX_STEPS: usize = 128;
/// The largest script that is read to see what it starts.
const MAX_SCRIPT_BYTES: u64 = 64 << 10;
/// The largest file on which an edit is tried out.
const MAX_EDITED_BYTES: u64 = 256 << 10;
/// Programs whose child sees another file system, or another user's.
const ELSEWHERE: &str = "docker docker-compose podman nerdctl finch container ctr lxc incus apptainer singularity \
    distrobox toolbox devcontainer kubectl oc ssh plink mosh tsh gcloud aws az fly wsl lima limactl colima orb \
    multipass vagrant adb chroot bwrap firejail nsjail nsenter unshare flatpak sudo doas socat nc thv \
    mcp-remote mcp-proxy supergateway";

/// The file systems of the upstreams that share this machine's.
#[derive(Debug)]
pub struct Disks(BTreeMap<String, LocalDisk>);

#[derive(Debug)]
struct LocalDisk {
    cwd: PathBuf,
    home: Option<PathBuf>,
    /// The folders that the server was given, with no links in them.
    served: RwLock<Vec<PathBuf>>,
}

impl Disks {
    pub fn of<'u>(upstreams: impl IntoIterator<Item = &'u Arc<Upstream>>) -> Self {
        let local = upstreams.into_iter().filter_map(|upstream| match &upstream.target {
            Target::Program(program) if is_local(program) => Some((upstream.name.clone(), LocalDisk::of(program))),
            _ => None,
        });
        Self(local.collect())
    }

    /// Notes a folder, as a path or a `file:` URI, that the client has given to its server.
    pub fn add_root(&self, folder: &str) {
        self.0.values().for_each(|disk| disk.serve(folder));
    }
}

impl Guard for Disks {
    fn disk(&self, upstream: &str) -> Option<&dyn Disk> {
        self.0.get(upstream).map(|disk| disk as &dyn Disk)
    }

    fn inspect(&self, _: policy::Target<'_>, _: Node<'_>, _: &mut Decision) {}
}

/// Whether nothing in the command, or in a shell script that it names, points to a container or another host.
fn is_local(program: &Program) -> bool {
    let leaves = |text: &str| {
        text.split(|c: char| c.is_whitespace() || "\"'`;|&()".contains(c)).any(|word| {
            let name = word.rsplit(['/', '\\']).next().unwrap_or(word).split(['@', '.']).next().unwrap_or(word);
            word.contains("://") || ELSEWHERE.split_whitespace().any(|program| name.eq_ignore_ascii_case(program))
        })
    };
    let search_path =
        program.env.get("PATH").map(OsString::from).or_else(|| std::env::var_os("PATH")).unwrap_or_default();
    let on_path = program.command.first().and_then(|name| {
        std::env::split_paths(&search_path).map(|folder| folder.join(name)).find(|file| file.is_file())
    });
    let mut scripts = program.command.iter().map(|word| program.cwd.join(word)).chain(on_path).filter_map(shell_script);
    !program.command.iter().any(|word| leaves(word))
        && !scripts.any(|script| script.lines().any(|line| !line.trim_start().starts_with('#') && leaves(line)))
}

fn small_text(file: &Path, most: u64) -> Option<String> {
    fs::metadata(file).ok().filter(|found| found.is_file() && found.len() <= most)?;
    fs::read_to_string(file).ok()
}

fn shell_script(file: PathBuf) -> Option<String> {
    let text = small_text(&file, MAX_SCRIPT_BYTES)?;
    let by_name =
        file.extension().is_some_and(|ending| ["sh", "cmd", "bat", "ps1"].iter().any(|known| ending == *known));
    (by_name || text.lines().next().is_some_and(|line| line.starts_with("#!") && line.contains("sh"))).then_some(text)
}

/// What each word of a command gives: itself, or the value of `--flag=value`.
pub fn values(command: &[String]) -> impl Iterator<Item = &str> {
    command
        .iter()
        .map(|word| word.split_once('=').filter(|_| word.starts_with('-')).map_or(&**word, |(_, value)| value))
}

impl LocalDisk {
    fn of(program: &Program) -> Self {
        let home = program.env.get("HOME").map(PathBuf::from).or_else(dirs::home_dir);
        let disk = Self { cwd: real(&program.cwd), home, served: RwLock::default() };
        values(&program.command).skip(1).filter(|value| !value.is_empty()).for_each(|value| disk.serve(value));
        disk
    }

    fn serve(&self, folder: &str) {
        let folder = real(&self.cwd.join(path_in(folder, self.home.as_deref())));
        let mut served = self.served.write();
        if folder.is_dir() && served.len() < MAX_FOLDERS && !served.contains(&folder) {
            served.push(folder);
        }
    }
}

impl Disk for LocalDisk {
    fn find(&self, text: &str) -> Option<Entry> {
        if text.is_empty()
            || text.split(['/', '\\']).nth(MAX_STEPS).is_some()
            || text.trim().trim_matches(['"', '\'']) != text
        {
            return None;
        }
        let (path, served) = (path_in(text, self.home.as_deref()), self.served.read());
        // A server starts a relative path from the folder that it serves, or from its working folder.
        let whole = match &served[..] {
            _ if path.is_absolute() => path,
            [only] if *only == self.cwd || kind(&self.cwd.join(&path))? == Kind::Missing => only.join(path),
            _ => return None,
        };
        // Some servers take `..` out before they follow links, and the system does it after.
        let real = Some(real(&whole)).filter(|found| *found == real(&without_dots(&whole)))?;
        let kind = kind(&real)?;
        // A server may expand such a name, or take another Unicode form of it, and so reach a file that is there.
        let may_be_another =
            !text.is_ascii() || text.contains(['$', '%', '*', '?', '{']) || cfg!(unix) && text.contains('\\');
        let is_unexpanded = whole.components().any(|part| part.as_os_str().as_encoded_bytes().starts_with(b"~"));
        if kind == Kind::Missing && (may_be_another || is_unexpanded) {
            return None;
        }
        Some(Entry { served: served.iter().any(|folder| real.starts_with(folder)), real, kind })
    }

    fn files_under(&self, folder: &Path) -> Option<Vec<PathBuf>> {
        let (mut files, mut folders, mut listed) = (Vec::new(), vec![folder.to_owned()], 0);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).ok()? {
                listed += 1;
                let entry = entry.ok().filter(|_| listed <= MAX_LISTED)?;
                if !entry.file_type().ok()?.is_dir() {
                    files.push(entry.path());
                } else if entry.file_name() != ".git" {
                    folders.push(entry.path());
                }
            }
        }
        Some(files)
    }

    fn text(&self, file: &Path) -> Option<String> {
        small_text(file, MAX_EDITED_BYTES)
    }
}

fn kind(path: &Path) -> Option<Kind> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => Some(Kind::Folder),
        Ok(found) => found.is_file().then_some(Kind::File),
        Err(error) => (error.kind() == ErrorKind::NotFound).then_some(Kind::Missing),
    }
}

/// The path that a lenient server would see in `text`.
pub fn path_in(text: &str, home: Option<&Path>) -> PathBuf {
    let text = text.trim().trim_matches(['"', '\'']);
    let is_uri = text.get(..5).is_some_and(|scheme| scheme.eq_ignore_ascii_case("file:"));
    if let Some(mut uri) = is_uri.then(|| url::Url::parse(text).ok()).flatten() {
        let _ = uri.set_host(None);
        return uri.to_file_path().unwrap_or_else(|()| uri.path().into());
    }
    let by_name = home.and_then(|home| Some(format!("~{}", home.file_name()?.to_str()?)));
    let mut homes = ["~", "$HOME", "${HOME}"].into_iter().chain(by_name.as_deref());
    let in_home = homes.find_map(|home| Path::new(text).strip_prefix(home).ok());
    in_home.zip(home).map_or_else(|| text.into(), |(rest, home)| home.join(rest))
}

/// How many more files may be looked up.
pub struct Lookups(pub usize);

impl Lookups {
    /// Where `path` leads from `base`, which has no links in it. What does not exist yet is taken as written.
    pub fn follow(&mut self, base: &Path, path: &Path) -> PathBuf {
        let parts =
            |path: &Path| path.components().rev().map(|part| part.as_os_str().into()).collect::<Vec<OsString>>();
        let (mut at, mut ahead, mut links, mut missing) = (base.to_owned(), parts(path), 0, 0_usize);
        while let Some(part) = ahead.pop() {
            if part == ".." {
                at.pop();
                missing = missing.saturating_sub(1);
            } else if part != "." {
                at.push(&part);
                if missing > 0 || part.len() > LONGEST_NAME || self.0 == 0 {
                    missing += 1;
                    continue;
                }
                self.0 -= 1;
                match std::fs::read_link(&at) {
                    Ok(target) if links < MAX_LINKS => {
                        at.pop();
                        ahead.extend(parts(&target));
                        links += 1;
                    }
                    Err(error) if error.kind() == std::io::ErrorKind::NotFound => missing = 1,
                    _ => {}
                }
            }
        }
        at
    }
}

/// The path with its links followed, dangling ones too.
pub fn real(path: &Path) -> PathBuf {
    Lookups(usize::MAX).follow(Path::new(""), path)
}

pub fn without_dots(path: &Path) -> PathBuf {
    Lookups(0).follow(Path::new(""), path)
}
