//! The way from a document's root to one of its values.

use std::fmt;

use super::{Content, Node};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Segment {
    Key(String),
    Index(usize),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Path(Vec<Segment>);

/// A [`Path`] on the stack, which costs nothing until something goes wrong.
#[derive(Clone, Copy)]
pub enum Trail<'a> {
    Root,
    Key(&'a Trail<'a>, &'a str),
    Index(&'a Trail<'a>, usize),
}

impl Trail<'_> {
    pub fn key<'a>(&'a self, name: &'a str) -> Trail<'a> {
        Trail::Key(self, name)
    }

    pub fn index(&self, index: usize) -> Trail<'_> {
        Trail::Index(self, index)
    }

    pub fn to_path(self) -> Path {
        let (parent, step) = match self {
            Self::Root => return Path::default(),
            Self::Key(parent, name) => (parent, Segment::Key(name.to_owned())),
            Self::Index(parent, index) => (parent, Segment::Index(index)),
        };
        let mut path = parent.to_path();
        path.0.push(step);
        path
    }
}

impl Path {
    /// Follows a JSON Pointer through `root`, which tells an index from a key.
    pub fn from_pointer(pointer: &str, root: &Node) -> Self {
        let mut node = Some(root);
        let steps = pointer.split('/').skip(1).map(|token| {
            if let (Some(Content::List(items)), Ok(index)) =
                (node.map(|node| &node.content), token.parse::<usize>())
            {
                node = items.get(index);
                return Segment::Index(index);
            }
            let name = json_patch::jsonptr::Token::from_encoded(token)
                .map_or_else(|_| token.to_owned(), |token| token.decoded().into_owned());
            node = node.and_then(|node| node.get(&name));
            Segment::Key(name)
        });
        Self(steps.collect())
    }

    pub fn steps(&self) -> &[Segment] {
        &self.0
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (depth, step) in self.0.iter().enumerate() {
            match step {
                Segment::Index(index) => write!(f, "[{index}]")?,
                Segment::Key(name) if name.contains(['.', ' ', '[']) => write!(f, "[{name:?}]")?,
                Segment::Key(name) if depth == 0 => f.write_str(name)?,
                Segment::Key(name) => write!(f, ".{name}")?,
            }
        }
        Ok(())
    }
}
