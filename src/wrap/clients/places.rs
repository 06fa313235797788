//! Where the clients' configs are on this machine.

use std::path::{Path, PathBuf};

use super::table::{Base, CLIENTS, Client};

/// Each place where a client looks for servers when it works in `folder`, whether or not a file is there.
pub fn places(folder: &Path) -> Vec<(&'static str, PathBuf)> {
    let mut places: Vec<(&str, PathBuf)> = Vec::new();
    for client in &CLIENTS {
        for path in client.files.iter().flat_map(|(base, pattern)| expand(folder_of(*base, folder), pattern)) {
            if places.iter().all(|(_, known)| *known != path) {
                places.push((client.name, path));
            }
        }
    }
    places
}

/// The config to add a server to: the client's first that exists among those of its first kind, or else its first.
pub fn usual_file(client: &Client, folder: &Path) -> Option<PathBuf> {
    let kind = client.files.first()?.0;
    let of_kind = client.files.iter().filter(|(base, _)| *base == kind || kind != Base::Project);
    let files: Vec<_> = of_kind.flat_map(|(base, pattern)| expand(folder_of(*base, folder), pattern)).collect();
    files.iter().find(|file| file.exists()).or(files.first()).cloned()
}

/// The folder of the project that a config belongs to, if it is a project's.
pub fn project_of(config: &Path) -> Option<&Path> {
    let patterns = CLIENTS.iter().flat_map(|client| client.files).filter(|(base, _)| *base == Base::Project);
    let depths =
        patterns.filter(|(_, pattern)| config.ends_with(pattern)).map(|(_, pattern)| pattern.split('/').count());
    config.ancestors().nth(depths.max()?).filter(|folder| Some(*folder) != dirs::home_dir().as_deref())
}

/// The client's own folders around a config, such as `.cursor`. Moving one replaces the config without naming it.
pub fn own_folders(config: &Path) -> Vec<PathBuf> {
    let patterns = CLIENTS.iter().flat_map(|client| client.files).map(|(_, pattern)| Path::new(pattern));
    let matching = patterns.filter(|pattern| {
        pattern.iter().rev().zip(config.iter().rev()).all(|(wanted, part)| wanted == "*" || wanted == part)
    });
    let depth = matching.map(|pattern| pattern.iter().count() - 1).max().unwrap_or(0);
    let settings = dirs::config_dir();
    let in_settings = |folder: &Path| settings.as_ref().is_some_and(|settings| folder.starts_with(settings));
    let folders = config.ancestors().skip(1).enumerate();
    folders.take_while(|(up, folder)| *up < depth || in_settings(folder)).map(|(_, folder)| folder.into()).collect()
}

fn folder_of(base: Base, project: &Path) -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    match base {
        Base::Project => Some(project.to_owned()),
        Base::Home => dirs::home_dir(),
        Base::Settings => dirs::config_dir(),
        Base::Xdg => variable("XDG_CONFIG_HOME").or_else(|| Some(dirs::home_dir()?.join(".config"))),
        Base::LocalData => dirs::data_local_dir(),
        Base::Variable(name) => variable(name),
    }
}

fn expand(base: Option<PathBuf>, pattern: &str) -> Vec<PathBuf> {
    let children = |folder: &PathBuf| folder.read_dir().into_iter().flatten().flatten().map(|child| child.path());
    let mut paths = Vec::from_iter(base);
    for part in pattern.split('/') {
        paths = match part {
            "*" => paths.iter().flat_map(children).filter(|path| path.is_dir()).collect(),
            _ => paths.iter().map(|path| path.join(part)).collect(),
        };
    }
    paths.sort();
    paths
}
