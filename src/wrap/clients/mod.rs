//! The MCP clients that `wrap` knows: where each keeps its servers and how it spells one, and which files were wrapped.

mod places;
mod table;
mod wrapped;

pub(super) use places::own_folders;
pub(super) use places::project_of;
pub use places::{places, usual_file};
pub use table::CLIENTS;
pub(super) use table::{Client, Command, Syntax};
pub(super) use wrapped::{private_folder, replace};
pub use wrapped::{remember, wrapped};
