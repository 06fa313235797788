# For tools that take SQL in `sql` or `query`. Unlike the other packs it loosens too: plain reads need no approval.
# Include it with `upstreams` if another server has a tool of one of these names that takes something else.
# A SELECT that calls an unknown function needs approval, but a view can hide one, so limit the database role as well.
rules:
  - name: sql-reads
    tools: &sql [query, read_query, write_query, run_query, execute_query, execute_sql, run_sql, sql_query, mysql_query]
    when: >-
      (has(args.sql) || has(args.query)) &&
      ["sql", "query"].all(name, !(name in args) || sql_kind(args[name]) == "read")
    action: allow

  - name: sql-changes-need-approval
    tools: *sql
    when: '["sql", "query"].exists(name, name in args && sql_kinds(args[name]) != ["read"])'
    action: approve

  - name: sql-no-unbounded-changes
    tools: *sql
    when: '["sql", "query"].exists(name, name in args && sql_unbounded(args[name]))'
    action: deny
    message: Name the rows to change in a WHERE clause.

  - name: sql-no-drop-or-grant
    tools: *sql
    when: '["sql", "query"].exists(name, name in args && sql_kinds(args[name]).exists(kind, kind in ["drop", "grant"]))'
    action: deny
    message: Dropping objects and changing privileges are left to people.
