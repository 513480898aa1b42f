"""What older scripts use and today's libraries refuse, where the error itself does not name the fix."""

_TABLE = "'(?:DataFrame|Series)' object has no attribute"
_KEYWORD = "got an unexpected keyword argument"

# A pattern in the output, and the note for it.
CHANGES = {
    # pandas
    r"ChainedAssignmentError": (
        "The chained assignment that stderr points to changed nothing, so later results may be wrong. Assign in one "
        "step, as in `df[name] = df[name].fillna(0)` or `df.loc[rows, name] = value`, and run it again."
    ),
    rf"{_TABLE} 'append'": "pandas has no append. Use `pd.concat([df, other], ignore_index=True)`.",
    rf"(?:fillna|replace)\(\) {_KEYWORD} 'method'|interpolate with method=(?:pad|ffill|bfill|backfill)"
    rf"|{_TABLE} '(?:pad|backfill)'": "To fill gaps from neighbouring rows, use `.ffill()` or `.bfill()`.",
    r"'(?:DataFrame|Styler)' object has no attribute 'applymap": "In place of applymap, use `.map(function)`.",
    r"'Styler' object has no attribute '(?:hide_index|hide_columns|render|set_precision)'": (
        "A Styler has `.hide(axis='index')`, `.hide(columns, axis='columns')`, `.format(precision=2)` and `.to_html()`."
    ),
    rf"{_TABLE} 'iteritems'": "In place of iteritems, use `.items()`.",
    rf"{_TABLE} '(?:ix|get_value|set_value|lookup)'": "Select by label with `.loc`, and by position with `.iloc`.",
    rf"{_TABLE} '(?:as_matrix|ravel)'": "To get an array, use `.to_numpy()`.",
    rf"{_TABLE} 'mad'": "pandas has no mad. Use `(x - x.mean()).abs().mean()`.",
    rf"{_TABLE} '(?:first|last)'": "To take a span of time, use `.loc[start:end]`.",
    r"'Datetime\w{1,20}' object has no attribute '(?:week|weekofyear|weekday_name)'": (
        "A date's week is `.isocalendar().week`, and its day's name is `.day_name()`."
    ),
    r"Cannot perform reduction '\w{1,20}' with string dtype|(?:dtype 'str'|datetime64 type) does not support operation"
    r"|in (?:corr|cov)\n(?:.*\n){1,20}ValueError: could not convert string": (
        "pandas does not leave out columns of text or dates. Select the numbers first, or pass `numeric_only=True`; "
        "if numbers are stored as text, convert them with `pd.to_numeric`."
    ),
    r"groupby\.py\", line \d+, in apply\n(?:.*\n){1,60}KeyError": (
        "`groupby(...).apply` does not pass the columns that it groups by. A group's key is its `.name`."
    ),
    r"series\.py\", line \d+, in __getitem__\n(?:.*\n){1,20}KeyError: -?\d+\n": (
        "`series[0]` looks for the label 0. For a position, use `series.iloc[0]`."
    ),
    rf"(?:groupby|rolling)\(\) {_KEYWORD} 'axis'": "Leave out axis. To group columns, use `df.T.groupby(...)`.",
    rf"(?:sum|mean|count|max|min)\(\) {_KEYWORD} 'level'": "In place of level, use `.groupby(level=...)` first.",
    r"(?:DataFrame|NDFrame|Series|StringMethods)\.\w{1,30}\(\) takes .{1,20} positional arguments? but": (
        "pandas takes those arguments by keyword, as in `drop(columns=...)`, `pivot(index=..., columns=..., "
        "values=...)`, `to_excel(path, sheet_name=...)` and `str.split(sep, n=1)`."
    ),
    r"TypeError: Invalid value '.{0,200}' for dtype '": (
        "pandas does not widen a column's type to fit a value. Convert the column first, as with "
        "`df[name] = df[name].astype(float)` or `.astype(object)`."
    ),
    r"ValueError: (?:assignment destination|underlying array|output array) is read-only": (
        "An array from `.values` or `.to_numpy()` is read-only. Change a `.copy()`, or assign with `.loc`."
    ),
    r"ValueError: invalid error value specified": (
        "There is no errors='ignore'. Use `errors='coerce'`, or catch the ValueError."
    ),
    rf"{_KEYWORD} '(?:infer_datetime_format|datetime_is_numeric)'|to_excel\(\) {_KEYWORD} 'encoding'": (
        "Leave that argument out; pandas does without it."
    ),
    rf"{_KEYWORD} '(?:error|warn)_bad_lines'": "Use `on_bad_lines='skip'`, or `'warn'` to learn which were left out.",
    rf"{_KEYWORD} 'delim_whitespace'": r"In place of delim_whitespace, use `sep=r'\s+'`.",
    rf"{_KEYWORD} 'date_parser'": "In place of date_parser, use `date_format`, or `pd.to_datetime` afterwards.",
    rf"{_KEYWORD} 'squeeze'": "Call `.squeeze('columns')` on the result instead.",
    rf"{_KEYWORD} 'line_terminator'": "The argument is spelt `lineterminator`.",
    r"(?:No such file or directory: ['\"]|FileNotFoundError: File )(?:\s|\\n){0,20}[<\[{]": (
        "pandas takes a string for a path. To read the text itself, wrap it in `io.StringIO(text)`."
    ),
    r"'\w{1,20}Writer' object has no attribute 'save'|property 'book' of '\w{1,20}Writer'": (
        "Use `with pd.ExcelWriter(path) as writer:`, which saves at its end; add `mode='a'` to keep existing sheets."
    ),
    r"No engine for filetype: 'xls'": "pandas cannot write .xls. Name the file .xlsx.",
    r"module 'pandas' has no attribute 'value_counts'": "Use `pd.Series(values).value_counts()`.",
    r"module 'pandas' has no attribute '(?:np|datetime)'": "Import numpy or datetime itself.",
    r"Cannot cast DatetimeArray to dtype datetime64\[[DWMY]\]": (
        "To round dates down, use `.dt.to_period('M').dt.to_timestamp()`, or `.dt.normalize()` for days."
    ),
    r"No such keys?\(s\): '[\w.]{0,9}use_inf_as_na'": "Use `df.replace([np.inf, -np.inf], np.nan)`.",
    r"cannot import name 'json_normalize'": "Use `pd.json_normalize`.",
    r"(?:import name|no attribute) 'SettingWithCopyWarning'": "pandas has no such warning. Leave that line out.",
    r"Pandas data cast to numpy dtype of object": (
        "statsmodels needs numbers. Use `pd.get_dummies(..., dtype=float)` or `.astype(float)`."
    ),
    # NumPy and SciPy
    r"module 'numpy' has no attribute 'trapz'": "Use `np.trapezoid`.",
    r"module 'numpy' has no attribute 'in1d'": "Use `np.isin`.",
    r"module 'numpy' has no attribute '(?:product|cumproduct|alltrue|sometrue)'": (
        "The names are `np.prod`, `np.cumprod`, `np.all` and `np.any`."
    ),
    r"module 'numpy' has no attribute '(?:irr|npv|pmt|ipmt|ppmt|fv|pv|rate|nper)'": (
        "NumPy has no financial functions. Write out the formula, and solve for a rate with scipy.optimize.brentq."
    ),
    r"module 'numpy' has no attribute '(?:math|warnings)'": "Import math or warnings itself.",
    r"'numpy\.ndarray' object has no attribute 'ptp'": "Use `np.ptp(array)`.",
    r"only 0-dimensional arrays can be converted": "To get the one value of an array, use `.item()`.",
    rf"(?:percentile|quantile)\(\) {_KEYWORD} 'interpolation'": "NumPy calls that argument `method`.",
    r"(?:import name|no attribute) '(?:simps|cumtrapz|trapz)' from|'scipy\.integrate' has no attribute": (
        "scipy.integrate has `simpson`, `trapezoid` and `cumulative_trapezoid`."
    ),
    r"(?:import name|no attribute) 'binom_test'": "Use `scipy.stats.binomtest(k, n, p).pvalue`.",
    # scikit-learn
    rf"{_KEYWORD} 'squared'": "Use `sklearn.metrics.root_mean_squared_error`.",
    rf"OneHotEncoder\.__init__\(\) {_KEYWORD} 'sparse'": "The argument is `sparse_output`.",
    rf"{_KEYWORD} 'multi_class'": "Leave out multi_class. For one against the rest, use `OneVsRestClassifier`.",
    rf"TSNE\.__init__\(\) {_KEYWORD} 'n_iter'": "The argument is `max_iter`.",
    r"no attribute 'get_feature_names'": "Use `get_feature_names_out()`.",
    # Figures and images
    r"'seaborn[\w-]{0,20}' is not a valid package style": (
        "Those styles are named like 'seaborn-v0_8' and 'seaborn-v0_8-whitegrid'."
    ),
    r"(?:'matplotlib\.cm' has no attribute|import name) 'get_cmap'": "Use `plt.get_cmap(name)`.",
    rf"boxplot\(\) {_KEYWORD} 'labels'": "The argument is `tick_labels`.",
    r"no attribute 'ANTIALIAS'": "Use `Image.LANCZOS`.",
    r"'(?:ImageDraw|\w{0,9}Font)' object has no attribute '(?:textsize|getsize)'": (
        "Measure text with `draw.textbbox((0, 0), text, font=font)`."
    ),
    r"OSError: cannot open resource|TTFError: Can(?:'t|not) open": (
        "That font is not installed. `matplotlib.font_manager.findfont('DejaVu Sans')` gives the path of one that is."
    ),
}
