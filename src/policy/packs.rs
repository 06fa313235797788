//! The policies that are built into the binary, from `policies/`.

/// A policy that `include` can name as `pack:NAME`.
#[derive(Debug, Clone, Copy)]
pub struct Pack {
    pub name: &'static str,
    pub policy: &'static str,
    pub tests: &'static str,
}

macro_rules! packs {
    ($($name:literal),*) => {
        [$(Pack { name: $name, policy: include_str!(concat!("../../policies/", $name, ".yaml")), tests: include_str!(concat!("../../policies/", $name, ".test.yaml")) }),*]
    };
}

pub const ALL: &[Pack] = &packs!("read-only", "filesystem", "git", "github", "sql", "kubernetes", "slack", "browser");

pub fn find(name: &str) -> Result<&'static Pack, String> {
    ALL.iter().find(|pack| pack.name == name).ok_or_else(|| {
        let names: Vec<_> = ALL.iter().map(|pack| pack.name).collect();
        format!("there is no pack `{name}`; the packs are {}", names.join(", "))
    })
}
