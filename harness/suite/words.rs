//! Commands: split into words first and filled in afterwards, so a value is one argument, never code.

use std::fmt;

use schemars::json_schema;
use serde::de::{Deserialize, Deserializer, SeqAccess, Visitor};

use super::template::{Expr, Scope, Template, TemplateError};
use crate::yaml::inline_schema;

#[derive(Debug, Clone, Default)]
pub struct Word {
    pub template: Template,
    /// A quoted word stays even when it fills to nothing.
    quoted: bool,
}

impl Word {
    pub fn fill(&self, scope: &Scope) -> Result<Option<String>, TemplateError> {
        self.template.fill(scope).map(|text| (self.quoted || !text.is_empty()).then_some(text))
    }
}

/// A command or some arguments: a list, or a string split like shell words.
#[derive(Debug, Clone, Default)]
pub struct Words(pub Vec<Word>);

impl Words {
    pub fn split(mut text: &str) -> Result<Self, TemplateError> {
        let (mut words, mut word, mut quote) = (Vec::new(), None::<Word>, None);
        while let Some(c) = text.chars().next() {
            if text.starts_with("{{") {
                text = word.get_or_insert_default().template.push_placeholder(text)?;
                continue;
            }
            text = &text[c.len_utf8()..];
            let mut literal = Some(c);
            match (quote, c, text.chars().next()) {
                (None, ' ' | '\t' | '\n', _) => {
                    words.extend(word.take());
                    continue;
                }
                (None, '\'' | '"', _) => {
                    word.get_or_insert_default().quoted = true;
                    (quote, literal) = (Some(c), None);
                }
                (Some(open), ..) if c == open => (quote, literal) = (None, None),
                (None, '\\', Some(next)) | (Some('"'), '\\', Some(next @ ('"' | '\\' | '$' | '`' | '\n'))) => {
                    text = &text[next.len_utf8()..];
                    literal = (next != '\n').then_some(next);
                }
                _ => {}
            }
            if let Some(literal) = literal {
                word.get_or_insert_default().template.push_text(literal.encode_utf8(&mut [0; 4]));
            }
        }
        words.extend(word);
        quote.map_or(Ok(Self(words)), |open| Err(TemplateError::UnclosedQuote(open)))
    }

    pub fn placeholders(&self) -> impl Iterator<Item = &Expr> {
        self.0.iter().flat_map(|word| word.template.placeholders())
    }

    pub fn fill(&self, scope: &Scope) -> Result<Vec<String>, TemplateError> {
        self.0.iter().filter_map(|word| word.fill(scope).transpose()).collect()
    }
}

impl<'de> Deserialize<'de> for Words {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct StringOrList;
        impl<'de> Visitor<'de> for StringOrList {
            type Value = Words;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("a command: a string or a list of words")
            }

            fn visit_unit<E>(self) -> Result<Words, E> {
                Ok(Words::default())
            }

            fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<Words, E> {
                Words::split(text).map_err(E::custom)
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Words, A::Error> {
                let mut words = Vec::new();
                while let Some(text) = access.next_element::<String>()? {
                    let template = Template::parse(&text).map_err(serde::de::Error::custom)?;
                    // Each item of a list is exactly one argument.
                    words.push(Word { template, quoted: true });
                }
                Ok(Words(words))
            }
        }
        deserializer.deserialize_any(StringOrList)
    }
}

inline_schema!(Words, |_| json_schema!({
    "type": ["string", "number", "boolean", "array"],
    "items": {"type": ["string", "number", "boolean"]},
}));

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("a {{ x }} b", &["a", "1 '2' $(3)", "b"])]
    #[case("a {{ empty }} '{{ empty }}' {{ '-k' if empty }}", &["a", ""])]
    #[case(r#"-S{{ "a b" ~ '}}' }} "${#n} {%" \ x"#, &["-Sa b}}", "${#n} {%", " x"])]
    #[case("{{ 1 > 0 }} {{ none }} {{ {'a': {'b': 2}}.a.b }}", &["true", "2"])]
    fn splits_before_filling(#[case] text: &str, #[case] expected: &[&str]) {
        let scope = Scope::default().with([("x", "1 '2' $(3)".into()), ("empty", "".into())]);
        assert_eq!(Words::split(text).unwrap().fill(&scope).unwrap(), expected);
    }

    #[test]
    fn an_undefined_name_is_an_error() {
        assert!(Words::split("{{ missing }}").unwrap().fill(&Scope::default()).is_err());
    }

    proptest! {
        #[test]
        fn agrees_with_shell_words(text in r#"[a$ \n'"\\é]{0,16}"#) {
            let ours = Words::split(&text).and_then(|words| words.fill(&Scope::default()));
            prop_assert_eq!(ours.ok(), shell_words::split(&text).ok());
        }

        #[test]
        fn no_placeholder_panics(text in r#"(\{\{|\}\}|[{}'"\\ é1x|(.\[\]]){0,16}"#) {
            if let Ok(words) = Words::split(&text) {
                prop_assert!(words.fill(&Scope::default()).map_or(true, |filled| filled.len() <= words.0.len()));
            }
        }
    }
}
