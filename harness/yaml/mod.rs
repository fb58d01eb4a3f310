//! YAML as people write it. The only module that knows `serde_yaml`.
//!
//! A document is first read into a tree that keeps every scalar's text and knows where each node
//! came from, with `<<` applied. Typed values are then deserialized from that tree, leniently.

mod de;
mod document;
mod keyed;
mod tree;
mod values;

pub use de::NodeError;
pub use document::{Document, Draft};
pub use keyed::{Keyed, field_names};
pub use tree::NodeId;
pub(crate) use values::inline_schema;
pub use values::{At, Bytes, Either, List, Pattern, Percent, Scalar, Seconds, Threshold, parse_duration};
