//! Pages: written to a folder, or served live. The templates are the same.

mod axis;
mod decisions;
mod folder;
mod grid;
mod missions;
mod pages;
mod scatter;
mod server;
mod templates;
mod timeline;
mod trends;
mod trial;
mod viewer;

pub use folder::Site;
pub use server::serve;
pub(crate) use templates::render;
