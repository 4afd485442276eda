//! Parses DuckDB's syntax, correcting where `sqlparser`'s DuckDB dialect departs from it.

use std::any::TypeId;

use datafusion::sql::sqlparser::{
    dialect::{Dialect, DuckDbDialect, Precedence},
    keywords::Keyword,
    parser::{Parser, ParserError},
    tokenizer::{Token, TokenWithSpan, Tokenizer, Word},
};

const MULTIPLICATION_PRECEDENCE: u8 = 40;
const POWER_PRECEDENCE: u8 = 45;
const UNARY_SIGN_PRECEDENCE: u8 = 46;

/// Reserved by other dialects, and usable as aliases without `AS`.
const UNRESERVED_KEYWORDS: [Keyword; 7] = [
    Keyword::CLUSTER,
    Keyword::FORMAT,
    Keyword::GLOBAL,
    Keyword::OUTPUT,
    Keyword::SORT,
    Keyword::START,
    Keyword::VIEW,
];

/// DuckDB's operator precedence. `->` is always the JSON operator, never a lambda.
#[derive(Debug)]
struct QueryDialect;

macro_rules! enable_features {
    ($($feature:ident),* $(,)?) => {$(
        fn $feature(&self) -> bool {
            true
        }
    )*};
}

impl Dialect for QueryDialect {
    fn dialect(&self) -> TypeId {
        TypeId::of::<DuckDbDialect>()
    }

    fn is_identifier_start(&self, character: char) -> bool {
        DuckDbDialect.is_identifier_start(character)
    }

    fn is_identifier_part(&self, character: char) -> bool {
        DuckDbDialect.is_identifier_part(character)
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        let precedence = match parser.peek_token_ref().token {
            Token::Caret => POWER_PRECEDENCE,
            Token::Mul | Token::Div | Token::DuckIntDiv | Token::Mod => MULTIPLICATION_PRECEDENCE,
            Token::StringConcat
            | Token::Ampersand
            | Token::Pipe
            | Token::Tilde
            | Token::TildeAsterisk
            | Token::ExclamationMarkTilde
            | Token::ExclamationMarkTildeAsterisk => self.prec_value(Precedence::PgOther),
            _ => return None,
        };
        Some(Ok(precedence))
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        match precedence {
            // The parser reads the operand of a unary sign at this level.
            Precedence::MulDivModOp => UNARY_SIGN_PRECEDENCE,
            other => DuckDbDialect.prec_value(other),
        }
    }

    fn is_column_alias(&self, keyword: &Keyword, parser: &mut Parser) -> bool {
        UNRESERVED_KEYWORDS.contains(keyword) || DuckDbDialect.is_column_alias(keyword, parser)
    }

    fn is_table_alias(&self, keyword: &Keyword, parser: &mut Parser) -> bool {
        UNRESERVED_KEYWORDS.contains(keyword) || DuckDbDialect.is_table_alias(keyword, parser)
    }

    enable_features!(
        allow_extract_custom,
        allow_extract_single_quotes,
        supports_array_typedef_with_brackets,
        supports_comma_separated_trim,
        supports_dictionary_syntax,
        supports_filter_during_aggregation,
        supports_from_first_select,
        supports_group_by_expr,
        supports_named_fn_args_with_assignment_operator,
        supports_notnull_operator,
        supports_numeric_literal_underscores,
        supports_order_by_all,
        supports_select_wildcard_exclude,
        supports_select_wildcard_replace,
        supports_string_escape_constant,
        supports_trailing_commas,
        supports_window_clause_named_window_reference,
        supports_window_function_null_treatment_arg,
    );
}

/// Returns a parser over `text`, in which `**` is `^` and `FILTER (x)` is `FILTER (WHERE x)`.
pub fn create_parser(text: &str) -> Result<Parser<'static>, ParserError> {
    let is_keyword =
        |token: &Token, keyword| matches!(token, Token::Word(word) if word.keyword == keyword);
    let mut tokens: Vec<TokenWithSpan> = Vec::new();
    for mut next in Tokenizer::new(&QueryDialect, text).tokenize_with_location()? {
        match (&mut tokens[..], &next.token) {
            (_, Token::Whitespace(_)) => continue,
            (_, Token::EscapedStringLiteral(text)) => {
                next.token = Token::SingleQuotedString(text.clone())
            }
            // `SELECT TOP n` belongs to other dialects.
            (_, Token::Word(word)) if word.keyword == Keyword::TOP => {
                next.token = Token::Word(Word { keyword: Keyword::NoKeyword, ..word.clone() });
            }
            ([.., last], Token::Mul)
                if last.token == Token::Mul && last.span.end == next.span.start =>
            {
                last.token = Token::Caret;
                continue;
            }
            ([.., close, filter, open], _)
                if close.token == Token::RParen
                    && is_keyword(&filter.token, Keyword::FILTER)
                    && open.token == Token::LParen
                    && !is_keyword(&next.token, Keyword::WHERE) =>
            {
                tokens.push(TokenWithSpan::wrap(Token::make_keyword("WHERE")));
            }
            _ => {}
        }
        tokens.push(next);
    }
    Ok(Parser::new(&QueryDialect).with_tokens_with_locations(tokens))
}
