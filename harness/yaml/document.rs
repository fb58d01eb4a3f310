//! A YAML file, and the lines that messages point at.

use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::de;
use super::tree::{self, Content, NodeId};
use crate::input::{self, InputError};

/// A YAML file's name and text, kept to find lines for messages.
#[derive(Debug)]
pub struct Document {
    pub name: String,
    text: String,
}

impl Document {
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Arc<Self> {
        Arc::new(Self { name: name.into(), text: text.into() })
    }

    pub fn read(path: &Path) -> Result<Arc<Self>, InputError> {
        Ok(Self::new(path.display().to_string(), input::read_text(path)?))
    }

    pub fn hash(&self) -> u64 {
        crate::model::stable_hash(&self.text)
    }

    pub fn has_text_of(&self, other: &Self) -> bool {
        self.text == other.text
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, InputError> {
        self.parse_keeping("", |_| true)
    }

    /// Leaves out the items of the list under the key `list` whose `name` is not wanted.
    pub fn parse_keeping<T: DeserializeOwned>(
        &self,
        list: &str,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<T, InputError> {
        let mut root = tree::read(&self.text).map_err(|error| match error {
            tree::Error::Syntax { line: Some(line), message } => {
                InputError::at(format!("{}:{line}", self.name), message)
            }
            tree::Error::Syntax { line: None, message } => InputError::at(&self.name, message),
            tree::Error::At(node, message) => self.error(node, message),
        })?;
        if let Some(Content::List(items)) = root.get_mut(list) {
            items.retain(|item| !matches!(item.get("name"), Some(Content::Scalar { text, .. }) if !is_wanted(text)));
        }
        de::from_node(&root).map_err(|error| self.error(error.node.unwrap_or_default(), error.message))
    }

    /// `file:line`. It parses the file again, so it is for messages only.
    pub fn place(&self, node: NodeId) -> String {
        match tree::line_of(&self.text, node) {
            Some(line) => format!("{}:{line}", self.name),
            None => self.name.clone(),
        }
    }

    pub fn error(&self, node: NodeId, message: impl std::fmt::Display) -> InputError {
        InputError::at(self.place(node), message)
    }
}

#[cfg(test)]
mod tests {
    use indexmap::IndexMap;
    use proptest::prelude::*;

    use super::*;
    use crate::yaml::values::List;

    #[derive(Debug, Default, serde::Deserialize)]
    #[serde(default, deny_unknown_fields)]
    struct Sample {
        names: List<String>,
        enabled: bool,
        env: IndexMap<String, String>,
        inner: Vec<Sample>,
    }

    fn parse(text: &str) -> Result<Sample, String> {
        Document::new("f.yaml", text).parse().map_err(|error| error.to_string())
    }

    #[test]
    fn scalars_keep_their_text() {
        let sample = parse("---\nnames: 1.10\nenabled: yes\nenv: {A: 0x10, B: True, C: 1e3, 4: 007}").unwrap();
        assert_eq!(*sample.names, ["1.10"]);
        assert!(sample.enabled);
        assert_eq!(sample.env.values().collect::<Vec<_>>(), ["0x10", "True", "1e3", "007"]);
    }

    #[test]
    fn merged_keys_yield_to_written_ones() {
        let sample = parse("inner:\n- &a {names: x, enabled: true}\n- names: y\n  <<: *a").unwrap();
        assert_eq!(*sample.inner[1].names, ["y"]);
        assert!(sample.inner[1].enabled);
    }

    #[test]
    fn errors_name_the_line() {
        let error = parse("inner:\n- names: x\n  enabeld: true").unwrap_err();
        assert_eq!(error, "f.yaml:3: unknown key `enabeld`; did you mean `enabled`?");
        assert_eq!(parse("env:\n  A: 1\n  A: 2").unwrap_err(), "f.yaml:3: duplicate key `A`");
    }

    #[test]
    fn an_alias_bomb_is_refused() {
        let text = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(200));
        assert!(parse(&text).unwrap_err().contains("aliases expand"));
    }

    proptest! {
        #[test]
        fn every_spelling_is_kept(word in r"[-+]?(0[xob]?)?[0-9_.eE]{1,4}|(?i:true|false)", before in r"( |  |\n  | &a )") {
            let sample = parse(&format!("names:{before}{word}")).unwrap();
            prop_assert_eq!(&*sample.names, [word]);
        }

        #[test]
        fn no_text_panics(text in r#"([-\[\]{}:,&*!|>'"<?# \n]|a|names|inner|1\.0|~){0,40}"#) {
            if let Err(error) = parse(&text) {
                prop_assert!(error.starts_with("f.yaml"));
            }
        }
    }
}
