//! The functions that databases bring with them and that only compute or read.
//!
//! Left out on purpose are those that change something (`setval`), run other SQL (`query_to_xml`, `ts_stat`), reach
//! files or other servers (`load_file`), or sleep or take locks (`pg_sleep`, `get_lock`).

use std::collections::HashSet;
use std::sync::LazyLock;

/// Syntax that some dialect's parser takes for a call.
const SYNTAX: &str = "all any array cast convert cube exists grouping interval rollup row some values
    current_catalog current_date current_role current_schema current_time current_timestamp current_user localtime
    localtimestamp session_user system_user user";

const COMMON: &str = "avg bit_and bit_or bit_xor count max min stddev stddev_pop stddev_samp sum var_pop var_samp
    variance any_value cume_dist dense_rank first_value lag last_value lead nth_value ntile percent_rank rank row_number
    percentile_cont percentile_disc coalesce greatest least nullif
    abs acos acosh asin asinh atan atan2 atanh ceil ceiling cos cosh cot degrees exp floor ln log log10 log2 mod pi pow
    power radians random round sign sin sinh sqrt tan tanh trunc
    ascii bit_length char char_length character_length concat concat_ws format left length lower lpad ltrim md5
    octet_length overlay position regexp_instr regexp_like regexp_replace regexp_substr repeat replace reverse right
    rpad rtrim soundex substr substring translate trim upper date extract now time timestamp version
    json json_array json_array_length json_arrayagg json_exists json_object json_objectagg json_query json_table
    json_value";

const POSTGRESQL: &str = "array_agg bool_and bool_or corr covar_pop covar_samp every mode range_agg string_agg
    regr_avgx regr_avgy regr_count regr_intercept regr_r2 regr_slope regr_sxx regr_sxy regr_syy num_nonnulls num_nulls
    acosd asind atan2d atand cbrt cosd cotd div factorial gcd lcm min_scale scale sind tand trim_scale width_bucket
    btrim chr convert_from convert_to decode encode get_bit get_byte initcap normalize parse_ident quote_ident
    quote_literal quote_nullable regexp_count regexp_match regexp_matches regexp_split_to_array regexp_split_to_table
    set_bit set_byte sha224 sha256 sha384 sha512 split_part starts_with string_to_array string_to_table strpos to_ascii
    to_hex unistr bool float4 float8 int2 int4 int8 text gen_random_uuid uuidv4 uuidv7
    age clock_timestamp date_add date_bin date_part date_subtract date_trunc isfinite justify_days justify_hours
    justify_interval make_date make_interval make_time make_timestamp make_timestamptz statement_timestamp timeofday
    timezone to_char to_date to_number to_timestamp transaction_timestamp
    array_append array_cat array_dims array_fill array_length array_lower array_ndims array_position array_positions
    array_prepend array_remove array_replace array_to_string array_upper cardinality generate_series
    generate_subscripts trim_array unnest enum_first enum_last enum_range
    daterange int4range int8range isempty lower_inc lower_inf numrange range_merge tsrange tstzrange upper_inc upper_inf
    array_to_json row_to_json to_json to_jsonb json_agg json_array_elements json_array_elements_text json_build_array
    json_build_object json_each json_each_text json_extract_path json_extract_path_text json_object_agg
    json_object_keys json_populate_record json_populate_recordset json_strip_nulls json_to_record json_to_recordset
    json_typeof jsonb_agg jsonb_array_elements jsonb_array_elements_text jsonb_array_length jsonb_build_array
    jsonb_build_object jsonb_each jsonb_each_text jsonb_exists jsonb_extract_path jsonb_extract_path_text jsonb_insert
    jsonb_object jsonb_object_agg jsonb_object_keys jsonb_path_exists jsonb_path_match jsonb_path_query
    jsonb_path_query_array jsonb_path_query_first jsonb_populate_record jsonb_populate_recordset jsonb_pretty jsonb_set
    jsonb_strip_nulls jsonb_to_record jsonb_to_recordset jsonb_typeof
    phraseto_tsquery plainto_tsquery setweight to_tsquery to_tsvector ts_headline ts_rank ts_rank_cd
    websearch_to_tsquery xmlagg xmlconcat xmlelement xmlforest xpath xpath_exists
    abbrev broadcast family host inet_client_addr inet_server_addr inet_server_port masklen netmask network
    area box center circle point polygon
    col_description current_database current_schemas current_setting currval format_type has_column_privilege
    has_database_privilege has_function_privilege has_schema_privilege has_table_privilege lastval obj_description
    pg_backend_pid pg_blocking_pids pg_column_size pg_current_wal_lsn pg_database_size pg_encoding_to_char
    pg_function_is_visible pg_get_constraintdef pg_get_expr pg_get_function_arguments
    pg_get_function_identity_arguments pg_get_function_result pg_get_functiondef pg_get_indexdef pg_get_partkeydef
    pg_get_ruledef pg_get_serial_sequence pg_get_triggerdef pg_get_userbyid pg_get_viewdef pg_has_role pg_indexes_size
    pg_is_in_recovery pg_last_wal_receive_lsn pg_last_wal_replay_lsn pg_last_xact_replay_timestamp pg_partition_tree
    pg_postmaster_start_time pg_relation_size pg_size_bytes pg_size_pretty pg_table_is_visible pg_table_size
    pg_tablespace_size pg_total_relation_size pg_type_is_visible pg_typeof pg_wal_lsn_diff shobj_description
    to_regclass to_regproc to_regtype";

const MYSQL: &str = "group_concat std if ifnull isnull bin bit_count conv crc32 oct rand truncate
    elt export_set field find_in_set from_base64 hex insert instr lcase locate make_set mid ord quote sha sha1 sha2
    space strcmp substring_index to_base64 ucase unhex
    adddate addtime convert_tz curdate curtime date_format date_sub datediff day dayname dayofmonth dayofweek dayofyear
    from_days from_unixtime get_format hour last_day makedate maketime microsecond minute month monthname period_add
    period_diff quarter sec_to_time second str_to_date subdate subtime sysdate time_format time_to_sec timediff
    timestampadd timestampdiff to_days to_seconds unix_timestamp utc_date utc_time utc_timestamp week weekday weekofyear
    year yearweek
    json_array_append json_array_insert json_contains json_contains_path json_depth json_extract json_insert json_keys
    json_length json_merge_patch json_merge_preserve json_overlaps json_pretty json_quote json_remove json_replace
    json_search json_set json_type json_unquote json_valid
    bin_to_uuid charset collation connection_id database format_bytes found_rows inet6_aton inet6_ntoa inet_aton
    inet_ntoa is_ipv4 is_ipv6 is_uuid last_insert_id row_count schema uuid uuid_to_bin
    st_area st_asgeojson st_astext st_contains st_distance st_distance_sphere st_geomfromtext st_intersects st_within
    st_x st_y";

const SQLITE: &str = "changes datetime glob iif julianday last_insert_rowid like likelihood likely printf randomblob
    sqlite_source_id sqlite_version strftime total total_changes typeof unicode unixepoch unlikely zeroblob
    json_error_position json_group_array json_group_object json_patch json_tree jsonb jsonb_extract bm25 highlight
    snippet pragma_database_list pragma_foreign_key_list pragma_index_info pragma_index_list pragma_index_xinfo
    pragma_table_info pragma_table_list pragma_table_xinfo";

const SQL_SERVER: &str = "charindex choose count_big datalength dateadd datefromparts datename datepart datetrunc
    db_name eomonth getdate getutcdate isdate isjson isnumeric len newid object_id object_name patindex quotename
    replicate schema_name stdev str string_split stuff sysdatetime sysutcdatetime";

/// `name` is in lower case.
pub(super) fn only_reads(name: &str) -> bool {
    static NAMES: LazyLock<HashSet<&str>> = LazyLock::new(|| {
        [SYNTAX, COMMON, POSTGRESQL, MYSQL, SQLITE, SQL_SERVER].into_iter().flat_map(str::split_whitespace).collect()
    });
    NAMES.contains(name)
}
